"""Images, and images with labels."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ppal.arrays import Array, Bools, Floats, Ints, instances_of, spans
from ppal.errors import PpalError


def base_name(name: str) -> str:
    """An image's name without its folders."""
    return name.rpartition("/")[2]


def sort_key(name: str) -> tuple[str, str]:
    """The file's own name comes first. Its folder may be its class, and no order may depend on a hidden label."""
    return base_name(name), name


@dataclass(frozen=True)
class Images:
    """N images and nothing about their content: all that a learner is given of the pool."""

    names: list[str]
    paths: list[str]
    sizes: Ints  # (N, 2) width and height, after EXIF rotation
    digests: Ints  # (N,) checksums, to notice a replaced file
    pixels: Array | None = (
        None  # (N, H, W) or (N, H, W, 3), for sets that pack their images; `paths` then name no files
    )

    def __len__(self) -> int:
        return len(self.names)

    def take(self, rows: Ints) -> "Images":
        at = rows.tolist()
        names, paths = [self.names[i] for i in at], [self.paths[i] for i in at]
        return Images(
            names, paths, self.sizes[rows], self.digests[rows], None if self.pixels is None else self.pixels[rows]
        )

    def content(self, row: int) -> bytes:
        return Path(self.paths[row]).read_bytes() if self.pixels is None else self.pixels[row].tobytes()

    def rgb(self, row: int) -> Array:
        """(H, W, 3) bytes. OpenCV applies EXIF rotation, and brings grey, CMYK and 16-bit files to 8-bit colour."""
        import cv2

        if self.pixels is not None:
            return np.ascontiguousarray(np.broadcast_to(np.atleast_3d(self.pixels[row]), (*self.pixels.shape[1:3], 3)))
        pixels = cv2.imdecode(np.fromfile(self.paths[row], np.uint8), cv2.IMREAD_COLOR)
        if pixels is None:
            raise PpalError(f"the image {self.paths[row]} cannot be decoded")
        return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)

    def named(self, names: Sequence[str]) -> Ints:
        """The rows of `names`."""
        rows = {name: row for row, name in enumerate(self.names)}
        return np.array([rows[name] for name in names], np.int64)


@dataclass(frozen=True)
class Dataset:
    """N images with M boxes in all, in image order. An image with no box is confirmed to be empty.

    For classification, each image has one box, which is the whole image.
    """

    images: Images
    classes: tuple[str, ...]
    counts: Ints  # (N,)
    labels: Ints  # (M,) indices into classes
    boxes: Floats  # (M, 4) x1, y1, x2, y2 in pixels
    ignored: Bools  # (M,) COCO's iscrowd or VOC's difficult: neither learned from nor scored
    areas: Floats  # (M,) for COCO's size ranges
    task: str = "detection"

    @classmethod
    def concat(cls, parts: Sequence["Dataset"]) -> "Dataset":
        """Join sets that have the same classes."""
        images = Images(
            [name for part in parts for name in part.images.names],
            [path for part in parts for path in part.images.paths],
            np.concatenate([part.images.sizes for part in parts]),
            np.concatenate([part.images.digests for part in parts]),
            None
            if parts[0].images.pixels is None
            else np.concatenate([np.asarray(part.images.pixels) for part in parts]),
        )
        names = "counts", "labels", "boxes", "ignored", "areas"
        columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return cls(images, parts[0].classes, task=parts[0].task, **columns)

    def __len__(self) -> int:
        return len(self.images)

    def take(self, rows: Ints) -> "Dataset":
        at = instances_of(self.counts, rows)
        columns = self.labels[at], self.boxes[at], self.ignored[at], self.areas[at]
        return Dataset(self.images.take(rows), self.classes, self.counts[rows], *columns, self.task)

    def with_classes(self, classes: tuple[str, ...]) -> "Dataset":
        """The same labels, numbered by a class list that holds all of this set's names."""
        numbers = np.array([classes.index(name) for name in self.classes], np.int64)
        return replace(self, classes=classes, labels=numbers[self.labels])

    def fingerprints(self) -> dict[str, int]:
        """For each image, a number that changes with its file or its labels."""
        columns = np.column_stack([self.labels, self.boxes, self.ignored]).astype(np.float64)
        seeds = self.images.digests.tolist()
        sums = (zlib.crc32(columns[span].tobytes(), seed) for span, seed in zip(spans(self.counts), seeds, strict=True))
        return dict(zip(self.images.names, sums, strict=True))
