"""A data set's own splits, read and checked."""

from pathlib import Path

from ppal.datasets.assemble import assemble
from ppal.datasets.dataset import Dataset
from ppal.datasets.layouts import read
from ppal.datasets.records import Problem
from ppal.progress import Progress


def read_sides(
    path: Path, problems: list[Problem], ignore: int | None, progress: Progress
) -> tuple[list[Dataset], list[Dataset]]:
    """The training splits and the evaluation splits. A test split with no labels is neither."""
    parts = read(path)
    train, val = [], []
    for part in parts:
        dataset, found = assemble(part, ignore, progress)
        problems += found
        if part.split.startswith("train"):
            train.append(dataset)
        elif len(dataset.labels) or dataset.masks:
            val.append(dataset)
        elif len(dataset):
            message = f"the {part.split} split holds no box; its {len(dataset):,} images are left out"
            problems.append(Problem(str(part.source), "", message))
    if train and train[0].task == "detection" and not any(len(dataset.labels) for dataset in train):
        problems.append(Problem(str(path), "", "the training data holds no box; was it exported in the right format?"))
    return train, val
