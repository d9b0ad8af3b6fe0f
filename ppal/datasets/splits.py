"""Dividing data into the pool to pick from and the set to evaluate on."""

import hashlib
import os
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ppal.arrays import Bools
from ppal.datasets.dataset import Dataset, base_name, copies
from ppal.datasets.groups import ALL_ALIKE, draw_groups, find_groups, has_near_copy, signatures
from ppal.datasets.masks import value_counts
from ppal.datasets.records import Problem
from ppal.datasets.sides import read_sides
from ppal.defaults import HOLDOUT
from ppal.errors import PpalError, some
from ppal.progress import Progress


@dataclass(frozen=True)
class Data:
    """Two sets with the same classes and no image in common."""

    train: Dataset
    val: Dataset
    problems: list[Problem]
    drawn_from: Dataset | None = None  # both sets in their first order, if ppal made the split

    def require_usable(self) -> None:
        """Raise the first fault that rules out training."""
        fatal = [problem for problem in self.problems if problem.fatal]
        if fatal:
            more = f" (and {len(fatal) - 1} more faults: `ppal data check` lists them)" if fatal[1:] else ""
            raise PpalError(f"{fatal[0]}{more}")
        for name, part in (("training", self.train), ("evaluation", self.val)):
            if not part.has_labels():
                raise PpalError(f"the {name} data ({len(part)} images) holds no labels")


def load(
    data: Path,
    val_data: Path | None = None,
    holdout: float | None = None,
    ignore: int | None = None,
    progress: Progress | None = None,
) -> Data:
    """Read and check a data set.

    Evaluation uses `val_data`, or else the data's own validation and test splits together, or else a hold-out of 20%
    that keeps near copies together. A `holdout` share overrides the data's own splits. `ignore` is the mask value that
    is no class, beside 255; by default, a class named void or the like, and the value past the last class.
    """
    if val_data and holdout:
        raise PpalError("give either val_data or holdout, not both")
    problems: list[Problem] = []
    progress = progress or Progress()
    train, val = read_sides(data, problems, ignore, progress)
    if val_data:
        whole, held = read_sides(val_data, problems, ignore, progress)
        val = held or whole
    elif holdout:
        train, val = train + val, []
    if not train:
        if not any(problem.fatal for problem in problems):
            raise PpalError(f"{data}: found no training split")
        train, val = val, []

    if len({part.task for part in (*train, *val)}) > 1:
        raise PpalError(f"{data} is for {train[0].task}, but {val_data} is for {val[0].task}")
    trained = [name for part in train for name in part.classes]
    extra = sorted({name for part in val for name in part.classes} - set(trained))
    if extra and trained and not any(name in trained for part in val for name in part.classes):
        raise PpalError(f"the evaluation data's classes ({some(extra)}) are not the training data's ({some(trained)})")
    if extra and trained:
        problems.append(Problem(str(val_data or data), "", f"only the evaluation data has the classes {some(extra)}"))
    classes = tuple(dict.fromkeys([*trained, *extra]))
    if all(list(part.classes) == sorted(part.classes) for part in train):  # as in formats that list no classes
        classes = tuple(sorted(classes))

    pool = _join(train, classes, problems)
    held_out = _join(val, classes, problems) if val else None
    if held_out is not None and set(held_out.images.paths) == set(pool.images.paths):
        problems.append(Problem(str(data), "", "the evaluation images are the training images; holding some out"))
        held_out = None
    if not held_out:
        return Data(*_hold_out(pool, holdout or HOLDOUT, problems, progress), problems, drawn_from=pool)
    return Data(_without(pool, held_out, problems, progress), held_out, problems)


@dataclass(frozen=True)
class Summary:
    """Counts over all splits, of what a run would keep. For segmentation, `classes` counts pixels."""

    images: int
    boxes: int
    classes: dict[str, int]
    problems: list[Problem]
    task: str


def load_all(path: Path, ignore: int | None = None, progress: Progress | None = None) -> tuple[Dataset, list[Problem]]:
    """All splits as one set, with the problems that `load` would find. The caller must heed the fatal ones."""
    return load_with_splits(path, ignore, progress)[:2]


def load_with_splits(
    path: Path, ignore: int | None = None, progress: Progress | None = None
) -> tuple[Dataset, list[Problem], Bools]:
    """`load_all`, and which images are only in the data's own evaluation splits."""
    problems: list[Problem] = []
    progress = progress or Progress()
    sides = [side for side in read_sides(path, problems, ignore, progress) if side]
    if not sides:
        raise PpalError(f"{path}: holds no labels")
    classes = tuple(dict.fromkeys(name for side in sides for part in side for name in part.classes))
    joined = [_join(side, classes, problems) for side in sides]
    if len(joined) == 2:
        _without(joined[0], joined[1], problems, progress)
    whole = _join(joined, classes, [])
    return whole, problems, np.arange(len(whole)) >= len(joined[0])


def summarise(path: Path, ignore: int | None = None, progress: Progress | None = None) -> Summary:
    whole, problems = load_all(path, ignore, progress)
    counts = np.bincount(whole.labels, minlength=len(whole.classes))
    if whole.mask_values is not None:
        counts = np.bincount(whole.mask_values, value_counts(whole)[0].sum(0), 256)[: len(counts)].astype(np.int64)
    classes = dict(zip(whole.classes, counts.tolist(), strict=True))
    return Summary(len(whole), len(whole.labels), classes, problems, whole.task)


def _hold_out(whole: Dataset, share: float, problems: list[Problem], progress: Progress) -> tuple[Dataset, Dataset]:
    """Draw whole groups, by a hash of each one's first file name. Class folders may number their files alike."""
    repeats: Counter[str] = Counter()
    hashes = []
    for name in whole.images.names:
        repeats[own := base_name(name)] += 1
        hashes.append(hashlib.sha1(os.fsencode(f"{own}/{repeats[own]}")).hexdigest())
    groups, narrowed = find_groups(signatures(whole.images, progress))
    if narrowed:
        problems.append(Problem("", "", ALL_ALIKE))
    leaders = np.array(sorted(set(groups.tolist()), key=hashes.__getitem__), np.int64)
    drawn = draw_groups(np.bincount(groups)[leaders].tolist(), max(1, round(len(whole) * share)))
    held = np.isin(groups, leaders[drawn])
    if len(whole) > 1 and (held.all() or not held.any()):
        problems.append(Problem("", "", "too few of the images differ to hold some out; give --val-data", fatal=True))
    return whole.take(np.flatnonzero(~held)), whole.take(np.flatnonzero(held))


def _join(parts: list[Dataset], classes: tuple[str, ...], problems: list[Problem]) -> Dataset:
    """One set with each file once and distinct names. Where names clash, they gain their folders."""
    for part in parts:
        for path in [path for path, uses in Counter(part.images.paths).items() if uses > 1]:
            problems.append(Problem(path, "", "the image is annotated twice; keep one entry", fatal=True))
    whole = Dataset.concat([part.with_classes(classes) for part in parts])
    if len(set(whole.images.paths)) < len(whole):
        first = {path: row for row, path in reversed(list(enumerate(whole.images.paths)))}
        whole = whole.take(np.array(sorted(first.values()), np.int64))
    if len(set(whole.images.names)) < len(whole):
        top = os.path.commonpath(whole.images.paths)
        names = [Path(path).relative_to(top).as_posix() for path in whole.images.paths]
        whole = replace(whole, images=replace(whole.images, names=names))
    return whole


def _without(pool: Dataset, val: Dataset, problems: list[Problem], progress: Progress) -> Dataset:
    """The pool less exact copies of evaluation images, which would inflate the score. Near copies are counted."""
    twins = copies(pool.images, val.images)
    for row, twin in twins.items():
        message = f"the same as the evaluation image {val.images.paths[twin]}; left out of the pool"
        problems.append(Problem(pool.images.paths[row], "", message))
    pool = pool.take(np.delete(np.arange(len(pool)), list(twins))) if twins else pool
    if pool.images.pixels is None:  # a packed set's splits are the published ones
        crossing = has_near_copy(signatures(val.images, progress), signatures(pool.images, progress))
        if names := val.images.take(np.flatnonzero(crossing)).names:
            message = f"{len(names):,} of the {len(val):,} evaluation images have a near copy among the training images"
            advice = "so scores run high; al.holdout=0.2 draws a split that keeps such images together"
            problems.insert(0, Problem("", "", f"{message} ({some(names, 3)}), {advice}"))
    return pool
