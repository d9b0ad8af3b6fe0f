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
from ppal.learners.ranks import Ranks
from ppal.loop.budget import Budget
from ppal.loop.first_batch import check_initial, initial_pool
from ppal.loop.oracle import HeldOutOracle
from ppal.loop.queries import Query
from ppal.loop.settings import Settings
from ppal.predictions import Predictions
from ppal.progress import Progress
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


def drawn_set(
    pool: Images, num_classes: int, settings: Settings, oracle: HeldOutOracle, progress: Progress
) -> Selection:
    """The images that a file lists, or a random draw that depends on the seed alone: all strategies start alike."""
    check_initial(settings)
    if _is_file(settings.initial):
        if settings.initial_strategy != "random":
            raise PpalError("--initial-strategy chooses the first images, so --initial must be an amount, not a file")
        names = pool.take(_listed(Path(str(settings.initial)), pool)).names
        return Selection(list(names), {})
    budget = Budget.parse("--initial", settings.initial, len(pool))
    if not budget.in_boxes and budget.amount > len(pool):
        raise PpalError(f"--initial asks for {budget.amount} images, but the pool has {len(pool)}")
    blank, context = Predictions.empty(pool.names, num_classes), Context(np.random.default_rng(settings.seed))
    return Query(strategies.create("random"), [blank], context, pool, progress).spend(budget, oracle.label)


def first_query(
    pool: Images, num_classes: int, settings: Settings, folder: Path, ranks: Ranks, progress: Progress
) -> Query:
    """The query of `al.initial_strategy`, which needs no label. All ranks call this, and the first uses it."""
    strategy, table = initial_pool(pool, num_classes, settings, settings.cache(folder), ranks, progress)
    context = Context(np.random.default_rng(settings.seed), device=ranks.device)
    return Query(strategy, [table], context, pool, progress)


def chosen_set(
    pool: Images,
    num_classes: int,
    settings: Settings,
    oracle: HeldOutOracle,
    folder: Path,
    ranks: Ranks,
    progress: Progress,
) -> Selection:
    query = first_query(pool, num_classes, settings, folder, ranks, progress)
    return ranks.lead(lambda: query.spend(Budget.parse("--initial", settings.initial, len(pool)), oracle.label))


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
