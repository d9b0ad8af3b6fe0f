"""One image's answer, as the ledger stores it.

An entry is a list of boxes, each [class, x1, y1, x2, y2, ignored, area], where a class label is one box that is the
whole image; or {"mask": path from the image's folder}; or None, for "unknown".
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ppal.arrays import spans
from ppal.datasets import Dataset, Images


def no_labels(classes: tuple[str, ...], task: str) -> Dataset:
    none = np.zeros(0, np.int64)
    images = Images([], [], none.reshape(0, 2), none)
    return Dataset(images, classes, none, none, np.zeros((0, 4)), none > 0, np.zeros(0), task)


def to_entries(labels: Dataset) -> dict[str, Any]:
    images = labels.images
    if labels.masks is not None:
        pairs = zip(images.names, images.paths, labels.masks, strict=True)
        return {name: {"mask": os.path.relpath(mask, Path(path).parent)} for name, path, mask in pairs}
    columns = labels.labels, labels.boxes, labels.ignored, labels.areas
    rows = zip(*(column.tolist() for column in columns), strict=True)
    boxes = [[labels.classes[label], *box, ignored, area] for label, box, ignored, area in rows]
    return {name: boxes[span] for name, span in zip(images.names, spans(labels.counts), strict=True)}


def from_entries(images: Images, entries: Sequence[Any], like: Dataset) -> Dataset:
    """The labels of `images`, with the task and the classes of `like`."""
    per_image = [entry if isinstance(entry, list) else [] for entry in entries]
    numbers = {name: number for number, name in enumerate(like.classes)}
    table = np.array([[numbers[box[0]], *box[1:]] for boxes in per_image for box in boxes], np.float64).reshape(-1, 7)
    masks = None
    if like.masks is not None:
        pairs = zip(images.paths, entries, strict=True)
        masks = [os.path.normpath(Path(path).parent / entry["mask"]) for path, entry in pairs]
    return replace(
        like,
        images=images,
        counts=np.array([len(boxes) for boxes in per_image], np.int64),
        labels=table[:, 0].astype(np.int64),
        boxes=table[:, 1:5],
        ignored=table[:, 5] > 0,
        areas=table[:, 6],
        masks=masks,
    )
