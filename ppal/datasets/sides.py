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
    if any(part.split == "trainval" for part in parts):  # it holds train and val
        parts = [part for part in parts if part.split in ("trainval", "test")]
    train, val = [], []
    for part in parts:
        dataset, found = assemble(part, ignore, progress)
        problems += found
        if part.split.startswith("train"):
            train.append(dataset)
        elif len(dataset.labels) or dataset.masks:
            val.append(dataset)
    return train, val
