"""The first labelled set, and the pool that goes with it."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from ppal import strategies
from ppal.arrays import Ints
from ppal.datasets import Dataset, Images
from ppal.datasets.coco import listed_images
from ppal.datasets.dataset import base_name
from ppal.errors import PpalError, some
from ppal.loop.budget import Budget
from ppal.loop.oracle import Oracle
from ppal.loop.queries import spend
from ppal.loop.settings import Settings
from ppal.predictions import Predictions
from ppal.strategies import Context, Selection


def restrict(train: Dataset, settings: Settings) -> Dataset:
    """With `al.unlabelled`, the experiment is on that file's images and the initial ones alone."""
    if not settings.unlabelled:
        return train
    if not _is_file(settings.initial):
        raise PpalError("al.unlabelled goes with an --initial JSON file that lists the labelled images")
    labelled, unlabelled = (_listed(Path(str(file)), train.images) for file in (settings.initial, settings.unlabelled))
    if len(both := np.intersect1d(labelled, unlabelled)):
        raise PpalError(f"listed as both labelled and unlabelled: {some(train.images.take(both).names)}")
    return train.take(np.union1d(labelled, unlabelled))


def initial_set(pool: Images, num_classes: int, settings: Settings, oracle: Oracle) -> tuple[Selection, Dataset]:
    """The images that a file lists, or a random draw that depends on the seed alone: all strategies start alike."""
    if _is_file(settings.initial):
        names = pool.take(_listed(Path(str(settings.initial)), pool)).names
        return Selection(list(names), {}), oracle.label(names)
    budget = Budget.parse("--initial", settings.initial, len(pool))
    if not budget.in_boxes and budget.amount > len(pool):
        raise PpalError(f"--initial asks for {budget.amount} images, but the pool has {len(pool)}")
    blank = Predictions.empty(pool.names, num_classes)
    return spend(
        budget, strategies.create("random"), blank, blank, Context(np.random.default_rng(settings.seed)), oracle
    )


def _is_file(initial: int | str) -> bool:
    return str(initial).lower().endswith(".json")


def _listed(file: Path, pool: Images) -> Ints:
    """The pool's rows for a COCO file's images. `VOC2007/JPEGImages/000005.jpg` and `000005.jpg` are the same image."""
    exact = {name: row for row, name in enumerate(pool.names)}
    by_base_name = defaultdict(list)
    for row, name in enumerate(pool.names):
        by_base_name[base_name(name)].append(row)
    names = listed_images(file.expanduser())
    matches = [[exact[name]] if name in exact else by_base_name[base_name(name)] for name in names]
    if lost := [name for name, rows in zip(names, matches, strict=True) if len(rows) != 1]:
        raise PpalError(f"{file}: these do not name exactly one image of the pool: {some(lost)}")
    if not names:
        raise PpalError(f"{file}: lists no images")
    return np.unique([rows[0] for rows in matches])
