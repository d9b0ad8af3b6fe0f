"""What a user brings to `ppal select` or to a new project: classes, a checkpoint, and labels from before."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from mmengine.config import Config

from ppal import datasets
from ppal.arrays import Bools
from ppal.datasets import Dataset, Images
from ppal.datasets.decoding import decoded
from ppal.datasets.records import read_lines
from ppal.errors import PpalError, some
from ppal.labeling import UNKNOWN
from ppal.learners import registry
from ppal.loop.checks import trial_sample
from ppal.loop.label_json import from_entries, no_labels
from ppal.progress import Progress


def parse_classes(text: str | Sequence[str] | None) -> tuple[str, ...]:
    """A list, `cat,dog`, or a text file with a name on each line."""
    if text is None:
        return ()
    if isinstance(text, str | Path):
        is_file = isinstance(text, Path) or text.lower().endswith((".txt", ".names"))
        written = [line for _, line in read_lines(Path(text).expanduser())] if is_file else str(text).split(",")
    elif isinstance(text, Iterable):
        written = [str(name) for name in text]
    else:
        raise PpalError(f"classes must be a list of names, not {text!r:.60}")
    names = [datasets.tidy(name) for name in written if name.strip()]
    if not names or len(set(names)) < len(names):
        raise PpalError(f"--classes must name each class once, not {text!r}")
    if UNKNOWN in names:
        raise PpalError(f"{UNKNOWN} is the answer for an image of no known class, and cannot be a class")
    return tuple(names)


def checkpoint_classes(task: str, config: Config, checkpoint: Path, given: tuple[str, ...]) -> tuple[str, ...]:
    if not (names := registry.family_of(task, config).classes_of(config, checkpoint, given)):
        raise PpalError(f"neither {checkpoint} nor the config names the model's classes; pass --classes")
    return names


def earlier_labels(path: Path, root: Path, progress: Progress) -> tuple[Dataset, Bools]:
    """A labelled data set, all splits together, and which images are of its own evaluation splits.

    Each image is named by its path from the image folder.
    """
    labels, problems, evaluated = datasets.load_with_splits(path, progress=progress)
    if fatal := [problem for problem in problems if problem.fatal]:
        raise PpalError(f"{fatal[0]} (`ppal data check` lists all {len(fatal)} faults)")
    if problems:
        progress.note(f"{len(problems)} notes on the labelled data (`ppal data check` lists them): {problems[0]}")
    if labels.task == "segmentation" or labels.images.pixels is not None:
        raise PpalError(f"{path}: --labelled takes boxes or classes of image files")
    folders = {folder: os.path.realpath(folder) for folder in {str(Path(file).parent) for file in labels.images.paths}}
    files = [Path(folders[str(Path(file).parent)], Path(file).name) for file in labels.images.paths]
    names = [Path(os.path.relpath(file, root)).as_posix() for file in files]
    return replace(labels, images=replace(labels.images, names=names, paths=list(map(str, files)))), evaluated


def require_common_classes(labels: Dataset, classes: Sequence[str]) -> None:
    if len(labels.labels) and not set(labels.classes) & set(classes):
        raise PpalError(f"the labelled data's classes ({some(labels.classes)}) are not the model's ({some(classes)})")


def sample_for(labels: Dataset, pool: Images) -> Dataset:
    """Images to try a config on: labelled ones, or else one of the pool that is said to be all of the first class."""
    if len(labels.labels):
        return trial_sample(labels)
    row = next((row for row in range(len(pool)) if decoded(pool, row) is not None), None)
    if row is None:
        raise PpalError("there is no image that can be decoded")
    width, height = pool.sizes[row].tolist()
    entry = [[labels.classes[0], 0, 0, width, height, False, width * height]]
    return from_entries(pool.take(np.array([row])), [entry], no_labels(labels.classes, labels.task))
