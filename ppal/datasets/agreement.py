"""Whether two labellings of one image say the same. A label is (class, x1, y1, x2, y2, ...)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from scipy.optimize import linear_sum_assignment

from ppal.arrays import Array, Bools, Floats

type Labels = Sequence[Sequence[Any]]

SAME_OBJECT_IOU = 0.5
_ROUNDING = 0.03  # pixels: CVAT writes two decimals, and COCO's far corner is the sum of two such values


def same_places(these: Labels, those: Labels) -> Bools:
    """(len(these), len(those)): whether two boxes have the same corners, within rounding."""
    return (np.abs(_corners(these)[:, None] - _corners(those)) <= _ROUNDING).all(2)


def same_objects(these: Labels, those: Labels) -> Bools:
    """(len(these), len(those)): whether two boxes have one class, and overlap as two people's boxes of an object do."""
    first, second = _corners(these)[:, None], _corners(those)
    shared = (np.minimum(first[..., 2:], second[:, 2:]) - np.maximum(first[..., :2], second[:, :2])).clip(0).prod(2)
    union = (first[..., 2:] - first[..., :2]).prod(2) + (second[:, 2:] - second[:, :2]).prod(1) - shared
    return (shared >= SAME_OBJECT_IOU * union) & (_column(these, 0)[:, None] == _column(those, 0))


def same_labels(these: Labels, those: Labels) -> bool:
    """Whether they are the same boxes in any order, within rounding. The sixth value says if a box is ignored."""
    if len(these) != len(those) or not these:
        return len(these) == len(those)
    near = same_places(these, those)
    for column in (0, 5):
        near &= _column(these, column)[:, None] == _column(those, column)
    return bool(near.any(0).all() and near.any(1).all())


def agree(these: Labels, those: Labels) -> bool:
    """Whether two people found the same objects: each box pairs with one of the other's, and none is left over."""
    if len(these) != len(those) or not these:
        return len(these) == len(those)
    pairs = same_objects(these, those)
    return bool(pairs[linear_sum_assignment(pairs, maximize=True)].all())


def _corners(labels: Labels) -> Floats:
    return np.array([label[1:5] for label in labels], np.float64).reshape(-1, 4)


def _column(labels: Labels, index: int) -> Array:
    return np.array([label[index] for label in labels], object)
