"""Tables from what other detectors give. `Predictions.from_coco` and its siblings document the arguments."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ppal.arrays import Array, Floats, owners
from ppal.errors import PpalError, some
from ppal.predictions.checks import checked, checked_column, checked_count, checked_ids
from ppal.predictions.table import Location, Predictions
from ppal.progress import Progress
lazy from ppal.datasets import scan
lazy from ppal.datasets.yolo_classes import MAX_CLASSES

_REQUIRED = ("boxes", "scores", "labels")
_CLASS_BINS, _SCORE_BINS, _SIZE_BINS = 80, 5, 6


def table_of_files(
    read: Callable[..., tuple[Predictions, tuple[str, ...]]],
    path: Location,
    images: Location | None,
    index: Location | None,
    classes: Iterable[str] | None,
    num_classes: int | None,
) -> Predictions:
    """`read` is `read_results` or `read_yolo`."""
    given, source, listing = _names(classes), _path("the predictions", path), _path("index", index) if index else None
    found = None if images is None else scan(_path("images", images))
    table, names = read(source, found and found.images, listing, given, found.unreadable if found else (), Progress())
    columns = table.instance_columns
    if not given and "probs" not in columns and all(name.isdecimal() and name == str(int(name)) for name in names):
        # Classes that have only numbers keep them, so that two files agree whichever classes each has.
        numbers = checked("the class numbers", list(map(int, names)), np.int64, (None,), (0, MAX_CLASSES))
        columns = columns | {"labels": numbers[table.labels]}
        return _table(table.image_ids, table.counts, columns, None, num_classes or int(numbers.max()) + 1)
    return _table(table.image_ids, table.counts, columns, names, num_classes)


def table_of_detections(
    image_ids: Any, detections: Iterable[Mapping[str, Any]], classes: Iterable[str] | None, num_classes: int | None
) -> Predictions:
    if isinstance(image_ids, Iterable) and not isinstance(image_ids, str) and not hasattr(image_ids, "tolist"):
        image_ids = [_plain_id(one) for one in image_ids]
    if isinstance(detections, Mapping | str) or not isinstance(detections, Iterable):
        raise PpalError("detections must be a list, with one dict for each image")
    ids, given = checked_ids(image_ids), list(detections)
    if len(given) != len(ids):
        raise PpalError(f"there are {len(ids)} image_ids, but detections for {len(given)} images")
    parts = []
    for image_id, one in zip(ids, given, strict=True):
        try:
            parts.append(_columns_of(one))
        except PpalError as error:
            raise PpalError(f"the detections of {image_id!r}: {error}") from error
    counts = [len(part["scores"]) for part in parts]
    filled = [part for part in parts if len(part["scores"])] or [_columns_of({})]
    columns = {}
    for name in dict.fromkeys(name for part in filled for name in part):
        if len({part[name].shape[1:] if name in part else None for part in filled}) > 1:
            raise PpalError(f"every image with detections must have {name}, of one width")
        columns[name] = np.concatenate([part[name] for part in filled])
    return _table(ids, counts, columns, _names(classes), num_classes)


def _columns_of(detections: Any) -> dict[str, Array]:
    """One image's columns. MMDetection calls its boxes `bboxes`."""
    if not hasattr(detections, "items"):
        raise PpalError(f"expected a dict with boxes, scores and labels, not {type(detections).__name__}")
    given = {"boxes" if name == "bboxes" else name: value for name, value in detections.items() if value is not None}
    given = given or {name: [] for name in _REQUIRED}
    if absent := [name for name in _REQUIRED if name not in given]:
        raise PpalError(f"found no {some(absent)}")
    total = len(checked("scores", given["scores"], np.float32, (None,)))
    names = [name for name in (*_REQUIRED, "probs", "features") if name in given]
    columns = {name: checked_column(name, given[name], total, MAX_CLASSES) for name in names}
    if (columns["boxes"][:, 2:] < columns["boxes"][:, :2]).any():
        raise PpalError("a box ends before it starts; boxes must be x1, y1, x2, y2")
    return columns


def _table(
    ids: list[str | int], counts: Any, columns: dict[str, Array], names: tuple[str, ...] | None, num_classes: int | None
) -> Predictions:
    if num_classes is None:
        width = columns["probs"].shape[1] if "probs" in columns else 0
        num_classes = len(names) if names else width or int(columns["labels"].max(initial=0)) + 1
    if names and len(names) != checked_count("num_classes", num_classes):
        raise PpalError(f"num_classes is {num_classes}, but there are {len(names)} classes: {some(names)}")
    probs, boxes, features = (columns.get(name) for name in ("probs", "boxes", "features"))
    others = {name: columns[name] for name in columns.keys() & {"relative_boxes"}}
    labels, scores = columns["labels"], columns["scores"]
    table = Predictions(
        ids, counts, labels, scores, probs, boxes, features, num_classes=num_classes, instance_columns=others
    )
    table.classes = names
    if "features" not in table:
        table.image_columns["embedding"] = _summary(table)
    return table


def _summary(table: Predictions) -> Floats:
    """(N, D) histograms of each image's classes, confidences and box sizes, weighted by confidence."""
    boxes = table["boxes"] if "boxes" in table else table["relative_boxes"] * 640  # YOLO's usual input size
    sides = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1, dtype=np.float64))
    bins = (
        np.log2(sides.clip(min=8) / 8).clip(max=_SIZE_BINS - 1).astype(np.int64),
        _SIZE_BINS + (table.scores * _SCORE_BINS).clip(max=_SCORE_BINS - 1).astype(np.int64),
        _SIZE_BINS + _SCORE_BINS + table.labels % _CLASS_BINS,
    )
    sums = np.zeros((len(table), _SIZE_BINS + _SCORE_BINS + min(table.num_classes, _CLASS_BINS)), np.float32)
    for columns in bins:
        np.add.at(sums, (owners(table.counts), columns), table.scores)
    return np.sqrt(sums, out=sums)


def _plain_id(image_id: Any) -> Any:
    if isinstance(image_id, os.PathLike):
        return os.fspath(image_id)
    return image_id.tolist() if hasattr(image_id, "tolist") else image_id


def _path(what: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise PpalError(f"{what} must be a path, not {type(value).__name__}")
    return Path(value).expanduser()


def _names(classes: Any) -> tuple[str, ...] | None:
    """From a list, or from a dict of names by their numbers, as YOLO models have."""
    if classes is None:
        return None
    if isinstance(classes, Mapping) and set(classes) == set(range(len(classes))):
        classes = [classes[number] for number in range(len(classes))]
    if isinstance(classes, str | Mapping) or not isinstance(classes, Iterable):
        raise PpalError(f"classes must be a list of names, not {classes!r:.60}")
    names = tuple(map(str, classes))
    if len(set(names)) < len(names):
        raise PpalError(f"classes must be distinct: {some(names)}")
    return names or None
