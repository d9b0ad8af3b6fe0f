"""The `Predictions` table."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from ppal.arrays import Array, Bools, Floats, Ints, instances_of, starts
from ppal.errors import PpalError, unknown
from ppal.predictions.checks import checked, checked_column, checked_count, checked_ids
lazy from ppal.predictions.adapters import table_of_detections, table_of_files
lazy from ppal.predictions.coco import read_results
lazy from ppal.predictions.yolo import read_yolo

type Location = str | PathLike[str]
ProbsKind = Literal["sigmoid", "softmax", "softmax+background"]
_SHARD_IMAGES = 4096


class Predictions:
    """A ragged, columnar table: N images with M instances in all, zero or more an image.

    Args:
        image_ids: N distinct strings or integers.
        counts: (N,) instances an image. Instance columns are in image order.
        labels: (M,) classes in [0, num_classes).
        scores: (M,) confidences in [0, 1].
        probs: (M, C), or (M, C + 1) with the background last.
        boxes: (M, 4) as x1, y1, x2, y2 in pixels of the original image.
        features: (M, D).
        num_classes: C, the number of classes.
        probs_kind: by default, C + 1 columns are a softmax with a background, C columns that sum to 1 in every row
            are a softmax, and any others are sigmoids.
        image_columns: further named columns, (N, ...), such as `embedding`.
        instance_columns: further named columns, (M, ...).

    Columns may be lists, arrays or tensors. They are checked here, and never written to.

    `from_coco`, `from_yolo` and `from_detections` build a table from any detector's output. They set `classes` to the
    classes' names, where those are known. With no features to compare images by, they add an `embedding` column:
    histograms of each image's classes, confidences and box sizes.

    Example:
        >>> import ppal
        >>> ppal.Predictions(["a.jpg", "b.jpg"], counts=[2, 0], labels=[0, 1], scores=[0.9, 0.4], num_classes=2)
        Predictions(2 images, 2 instances, 2 classes: labels, scores)
    """

    classes: tuple[str, ...] | None = None
    image_columns: dict[str, Array]
    instance_columns: dict[str, Array]

    def __init__(
        self,
        image_ids: Any,
        counts: ArrayLike,
        labels: ArrayLike,
        scores: ArrayLike,
        probs: ArrayLike | None = None,
        boxes: ArrayLike | None = None,
        features: ArrayLike | None = None,
        *,
        num_classes: int,
        probs_kind: ProbsKind | None = None,
        image_columns: Mapping[str, ArrayLike] | None = None,
        instance_columns: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        self.num_classes = checked_count("num_classes", num_classes, least=1)
        self.image_ids = checked_ids(image_ids)
        self.counts: Ints = checked("counts", counts, np.int64, (len(self),), (0, 2**31))
        total = int(self.counts.sum())
        self.image_columns = {
            name: checked(name, column, None, (len(self),)) for name, column in (image_columns or {}).items()
        }
        columns = {name: checked(name, column, None, (total,)) for name, column in (instance_columns or {}).items()}
        optional = {"probs": probs, "boxes": boxes, "features": features}
        given = {"labels": labels, "scores": scores} | {k: v for k, v in optional.items() if v is not None}
        columns |= {name: checked_column(name, column, total, self.num_classes) for name, column in given.items()}
        self.instance_columns = columns
        self.probs_kind = _probs_kind(probs_kind, columns.get("probs"), self.num_classes)

    @staticmethod
    def from_coco(
        path: Location,
        *,
        images: Location | None = None,
        index: Location | None = None,
        classes: Iterable[str] | None = None,
        num_classes: int | None = None,
    ) -> Predictions:
        """Read detections in COCO's results format. Each may have `probs` and `features` too.

        Args:
            path: a JSON list of detections, or a COCO file whose annotations have scores.
            images: the folder that was predicted on. The table then has all its images, by their paths within it.
                Without it, the table has the images that are listed, or else those that have a detection.
            index: a COCO file that lists the images and the categories that the ids stand for.
            classes: the classes' names, in the table's order. With no names anywhere, a label is its `category_id`.
            num_classes: for classes with no names. By default, one more than the highest label.

        Example:
            >>> import json, pathlib, ppal
            >>> found = [{"image_id": 7, "category_id": 1, "bbox": [10, 20, 30, 40], "score": 0.6}]
            >>> _ = pathlib.Path("results.json").write_text(json.dumps(found))
            >>> table = ppal.Predictions.from_coco("results.json")
            >>> table.image_ids, table.boxes.tolist()
            ([7], [[10.0, 20.0, 40.0, 60.0]])
        """
        return table_of_files(read_results, path, images, index, classes, num_classes)

    @staticmethod
    def from_yolo(
        folder: Location,
        *,
        images: Location | None = None,
        index: Location | None = None,
        classes: Iterable[str] | None = None,
        num_classes: int | None = None,
    ) -> Predictions:
        """Read the text files that YOLO's `save_txt=True save_conf=True` writes, one for each image with a detection.

        A row is `class x y width height confidence`, perhaps with a track's id. A polygon gives the box around it.

        Args:
            folder: holds the files, directly or in `labels/`.
            images: the folder that was predicted on. The table then has all its images, by their paths within it,
                and `boxes` in pixels. Without it, the ids are the files' stems, and the corners stay fractions of
                the image, in the column `relative_boxes`.
            index: a `data.yaml` or a `classes.txt` that names the class numbers. By default, one in `folder`.
            classes: the classes' names, in the table's order. With no `index`, that is the order of the numbers.
            num_classes: for classes with no names. By default, one more than the highest label.

        Example:
            >>> import pathlib, ppal
            >>> pathlib.Path("predict").mkdir()
            >>> _ = pathlib.Path("predict/a.txt").write_text("1 0.5 0.5 0.2 0.4 0.75")
            >>> table = ppal.Predictions.from_yolo("predict", classes=["cat", "dog"])
            >>> table.image_ids, table.labels.tolist(), table.scores.tolist()
            (['a'], [1], [0.75])
        """
        return table_of_files(read_yolo, folder, images, index, classes, num_classes)

    @staticmethod
    def from_detections(
        image_ids: Any,
        detections: Iterable[Mapping[str, Any]],
        *,
        classes: Iterable[str] | None = None,
        num_classes: int | None = None,
    ) -> Predictions:
        """Join each image's detections, as torchvision's and Transformers' detectors give them.

        Args:
            image_ids: N distinct strings, paths or integers.
            detections: N dicts of lists, arrays or tensors: `boxes` as x1, y1, x2, y2 in pixels, `scores`, `labels`
                from 0, and perhaps `probs` and `features`. Other keys are passed over.
            classes: the name of each label.
            num_classes: by default, that of `classes`, or the width of `probs`, or one more than the highest label.
                Give it if `probs` ends in a background column.

        Example:
            >>> import ppal
            >>> sure = dict(boxes=[[0, 0, 50, 50]], scores=[0.99], labels=[0])
            >>> unsure = dict(boxes=[[10, 10, 40, 30]], scores=[0.5], labels=[0])
            >>> ppal.select(ppal.Predictions.from_detections(["a.jpg", "b.jpg"], [sure, unsure]), 1).image_ids
            ['b.jpg']
        """
        return table_of_detections(image_ids, detections, classes, num_classes)

    @classmethod
    def empty(cls, image_ids: Sequence[str | int], num_classes: int) -> Predictions:
        """Images with no instances.

        Args:
            image_ids: N distinct strings or integers.
            num_classes: the number of classes.
        """
        return cls(image_ids, np.zeros(len(image_ids), np.int64), [], [], num_classes=num_classes)

    @classmethod
    def concat(cls, tables: Sequence[Predictions]) -> Predictions:
        """Join tables that have the same columns and different images.

        Args:
            tables: one or more.
        """
        first = tables[0]
        return first._with(
            [image_id for table in tables for image_id in table.image_ids],
            np.concatenate([table.counts for table in tables]),
            {name: np.concatenate([table[name] for table in tables]) for name in first.image_columns},
            {name: np.concatenate([table[name] for table in tables]) for name in first.instance_columns},
        )

    def __len__(self) -> int:
        return len(self.image_ids)

    def __repr__(self) -> str:
        columns = ", ".join([*self.instance_columns, *self.image_columns])
        return f"Predictions({len(self)} images, {len(self.labels)} instances, {self.num_classes} classes: {columns})"

    def __contains__(self, name: str) -> bool:
        return name in self.instance_columns or name in self.image_columns

    def __getitem__(self, name: str) -> Array:
        """The column `name`; an error that names it if the table has none."""
        if name not in self:
            raise PpalError(f"the column {name!r} is needed, but is not in {self!r}")
        return self.instance_columns[name] if name in self.instance_columns else self.image_columns[name]

    def get(self, name: str) -> Array | None:
        """The column `name`, or None.

        Args:
            name: such as `embedding`.
        """
        return self[name] if name in self else None  # noqa: SIM401

    @property
    def labels(self) -> Ints:
        return self["labels"]

    @property
    def scores(self) -> Floats:
        return self["scores"]

    @property
    def probs(self) -> Floats | None:
        return self.get("probs")

    @property
    def boxes(self) -> Floats | None:
        return self.get("boxes")

    @property
    def features(self) -> Floats | None:
        return self.get("features")

    @property
    def is_classification(self) -> bool:
        """One instance an image, with a plain softmax and no box."""
        return self.probs_kind == "softmax" and "boxes" not in self and bool((self.counts == 1).all())

    def sum_per_image(self, values: Array) -> Floats:
        """Add up (M,) values within each image, giving (N,).

        Args:
            values: one for each instance.
        """
        values, sums, filled = np.asarray(values, np.float64), np.zeros(len(self)), self.counts > 0
        if values.shape != self.scores.shape:
            raise PpalError(f"values has shape {values.shape}; expected one for each of {len(self.scores)} instances")
        sums[filled] = np.add.reduceat(values, starts(self.counts)[filled])
        return sums

    def shards(self) -> Iterator[Predictions]:
        """A table in memory is a pool too. A large one is cut into views, so that a scorer's arrays stay small."""
        if len(self) <= _SHARD_IMAGES:
            yield self
            return
        ends = np.concatenate([[0], np.cumsum(self.counts)])
        for start in range(0, len(self), _SHARD_IMAGES):
            images = slice(start, min(start + _SHARD_IMAGES, len(self)))
            instances = slice(ends[images.start], ends[images.stop])
            yield self._with(
                self.image_ids[images],
                self.counts[images],
                {name: column[images] for name, column in self.image_columns.items()},
                {name: column[instances] for name, column in self.instance_columns.items()},
            )

    def take(self, rows: Ints) -> Predictions:
        """The images at `rows`, in that order.

        Args:
            rows: an array of places in the table.
        """
        if len(rows) == len(self) and np.array_equal(rows, np.arange(len(self))):
            return self
        instances = instances_of(self.counts, rows)
        return self._with(
            [self.image_ids[row] for row in rows.tolist()],
            self.counts[rows],
            {name: column[rows] for name, column in self.image_columns.items()},
            {name: column.take(instances, axis=0) for name, column in self.instance_columns.items()},
        )

    def where(self, keep: Bools) -> Predictions:
        """All images, with only the instances that the (M,) mask keeps.

        Args:
            keep: one truth value for each instance.
        """
        columns = {name: column[keep] for name, column in self.instance_columns.items()}
        return self._with(self.image_ids, self.sum_per_image(keep).astype(np.int64), self.image_columns, columns)

    def only(self, names: Collection[str]) -> Predictions:
        """The table with labels, scores and those of `names` that it has.

        Args:
            names: of columns.
        """
        kept = {"labels", "scores", *names}
        return self._with(
            self.image_ids,
            self.counts,
            {name: column for name, column in self.image_columns.items() if name in kept},
            {name: column for name, column in self.instance_columns.items() if name in kept},
        )

    def _with(
        self, ids: list[str | int], counts: Ints, per_image: dict[str, Array], per_instance: dict[str, Array]
    ) -> Predictions:
        """A table of values that are already checked."""
        table = Predictions.__new__(Predictions)
        table.num_classes, table.probs_kind, table.classes = self.num_classes, self.probs_kind, self.classes
        table.image_ids, table.counts = ids, counts
        table.image_columns, table.instance_columns = per_image, per_instance
        return table


def _probs_kind(stated: ProbsKind | None, probs: Floats | None, num_classes: int) -> ProbsKind:
    if stated is not None and stated not in get_args(ProbsKind):
        raise unknown("probs_kind", stated, get_args(ProbsKind))
    if probs is None or not probs.shape[0] + probs.shape[1]:
        return stated or "sigmoid"
    width = probs.shape[1]
    if stated is None:
        if width == num_classes + 1:
            return "softmax+background"
        stated = "softmax" if width > 1 and len(probs) and np.allclose(probs.sum(1), 1, atol=1e-2) else "sigmoid"
    if width != num_classes + (stated == "softmax+background"):
        raise PpalError(f"probs has {width} columns, which does not fit {num_classes} classes ({stated})")
    return stated
