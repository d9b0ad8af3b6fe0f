"""The member axis: several models' opinions of the same instances, in one table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
lazy from scipy.optimize import linear_sum_assignment

from ppal.arrays import Floats, Ints, spans
from ppal.errors import PpalError
from ppal.predictions.shards import Pool
from ppal.predictions.table import Predictions

MATCH_IOU = 0.5


def distributions(table: Predictions) -> Floats:
    """Each instance's probabilities, summing to 1. Sigmoids gain a last column for the background, of 1 − their max."""
    probs = table["probs"]
    if not len(probs):
        return np.zeros((0, table.num_classes + (table.probs_kind != "softmax")), np.float32)
    if table.probs_kind != "sigmoid":
        return probs
    probs = np.column_stack([probs, 1 - probs.max(1)])
    return probs / probs.sum(1, keepdims=True)


def compare(members: Sequence[Predictions]) -> Predictions:
    """One table with the instance column `member_probs`, (M, members, outcomes), from tables of the same images.

    Detections are matched across members by IoU. The table has a row for each object that any member saw, with its
    highest score, and a member that did not see it is certain of the background.
    """
    first = members[0]
    if any(other.image_ids != first.image_ids or other.num_classes != first.num_classes for other in members):
        raise PpalError("predictions to compare must have the same classes, and the same images in the same order")
    probs = [distributions(member) for member in members]
    one_each = all(member.is_classification for member in members)
    counts, rows = (first.counts, [np.arange(len(first))] * len(members)) if one_each else _match(members)
    total, classes = int(counts.sum()), first.num_classes
    joined = np.zeros((total, len(members), classes + (not one_each)), np.float32)
    joined[..., classes:] = 1
    scores, labels = np.zeros(total, np.float32), np.zeros(total, np.int64)
    for index, (member, at, own) in enumerate(zip(members, rows, probs, strict=True)):
        joined[at, index] = np.pad(own, [(0, 0), (0, joined.shape[2] - own.shape[1])])
        surer = member.scores > scores[at]
        scores[at[surer]], labels[at[surer]] = member.scores[surer], member.labels[surer]
    return Predictions(
        first.image_ids,
        counts,
        labels,
        scores,
        num_classes=classes,
        probs_kind="softmax" if one_each else "softmax+background",
        image_columns=first.image_columns,
        instance_columns={"member_probs": joined},
    )


def _match(members: Sequence[Predictions]) -> tuple[Ints, list[Ints]]:
    """The number of objects in each image, and for each member the object of each of its detections."""
    objects: list[Ints] = [np.empty(len(member.labels), np.int64) for member in members]
    counts, total = [], 0
    for image in zip(*(spans(member.counts) for member in members), strict=True):
        known = np.empty((0, 4), np.float32)
        for member, span, own in zip(members, image, objects, strict=True):
            boxes = member["boxes"][span]
            overlap = _iou(boxes, known)
            overlap[overlap < MATCH_IOU] = 0
            mine, theirs = linear_sum_assignment(overlap, maximize=True)
            rows = np.full(len(boxes), -1)
            rows[mine] = np.where(overlap[mine, theirs] > 0, theirs, -1)
            new = rows < 0
            rows[new] = len(known) + np.arange(new.sum())
            known, own[span] = np.concatenate([known, boxes[new]]), total + rows
        counts.append(len(known))
        total += len(known)
    return np.array(counts, np.int64), objects


def _iou(a: Floats, b: Floats) -> Floats:
    shared = (np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])).clip(0).prod(2)
    union = (a[:, 2:] - a[:, :2]).prod(1)[:, None] + (b[:, 2:] - b[:, :2]).prod(1) - shared
    return np.where((a[:, None] == b).all(2), 1, shared / np.maximum(union, 1e-9))


@dataclass(frozen=True)
class Compared:
    """A pool that compares several pools with the same shards, as they are read."""

    members: Sequence[Pool]

    def __len__(self) -> int:
        return len(self.members[0])

    @property
    def image_ids(self) -> list[str | int]:
        return self.members[0].image_ids

    def shards(self) -> Iterator[Predictions]:
        return map(compare, zip(*(member.shards() for member in self.members), strict=True))

    def take(self, rows: Ints) -> Predictions:
        return compare([member.take(rows) for member in self.members])
