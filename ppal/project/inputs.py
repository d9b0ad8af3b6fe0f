"""What a user brings to `ppal select` or to a new project: classes, a checkpoint, and labels from before."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from mmengine.config import Config

from ppal import datasets
from ppal.datasets import Dataset, Images
from ppal.datasets.decoding import decoded
from ppal.datasets.records import read_lines
from ppal.errors import PpalError, some
from ppal.labeling import UNKNOWN
from ppal.learners import tasks
from ppal.learners.engine.checkpoints import read_checkpoint, stated_classes
from ppal.loop.checks import trial_sample
from ppal.loop.label_json import from_entries, no_labels
from ppal.progress import Progress


def parse_classes(text: str | None) -> tuple[str, ...]:
    """`cat,dog`, or a text file with a name on each line."""
    if text is None:
        return ()
    is_file = text.lower().endswith((".txt", ".names"))
    written = [line for _, line in read_lines(Path(text).expanduser())] if is_file else text.split(",")
    names = [datasets.tidy(name) for name in written if name.strip()]
    if not names or len(set(names)) < len(names):
        raise PpalError(f"--classes must name each class once, not {text!r}")
    if UNKNOWN in names:
        raise PpalError(f"{UNKNOWN} is the answer for an image of no known class, and cannot be a class")
    return tuple(names)


def checkpoint_classes(task: str, config: Config, checkpoint: Path, given: tuple[str, ...]) -> tuple[str, ...]:
    """The names of a checkpoint's classes: its own, or else `given`, or else the config's.

    A config that was cut down from a stock one often keeps the stock data set's names, and its checkpoints carry them.
    """
    count, configured = tasks.stated_classes(task, config)
    own = stated_classes(read_checkpoint(checkpoint))
    left_over = own in configured and len(own) != count
    for names in (() if left_over else own, given, *(names for names in configured if len(names) == count)):
        if names:
            return names
    raise PpalError(f"neither {checkpoint} nor the config names the model's classes; pass --classes")


def earlier_labels(path: Path, root: Path, progress: Progress) -> Dataset:
    """A labelled data set, all splits together, with each image named by its path from the image folder."""
    labels, problems = datasets.load_all(path, progress=progress)
    if fatal := [problem for problem in problems if problem.fatal]:
        raise PpalError(f"{fatal[0]} (`ppal data check` lists all {len(fatal)} faults)")
    if problems:
        progress.note(f"{len(problems)} notes on the labelled data (`ppal data check` lists them): {problems[0]}")
    if labels.task == "segmentation" or labels.images.pixels is not None:
        raise PpalError(f"{path}: --labelled takes boxes or classes of image files")
    folders = {folder: os.path.realpath(folder) for folder in {str(Path(file).parent) for file in labels.images.paths}}
    files = [Path(folders[str(Path(file).parent)], Path(file).name) for file in labels.images.paths]
    names = [Path(os.path.relpath(file, root)).as_posix() for file in files]
    return replace(labels, images=replace(labels.images, names=names, paths=list(map(str, files))))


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
