"""Images, and images with labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
lazy import cv2

from ppal.arrays import Array, Bools, Floats, Ints, instances_of, spans
from ppal.datasets.identity import digest_of
from ppal.datasets.images import decode
from ppal.errors import PpalError, explained

IGNORED = 255  # in a mask, a pixel that is neither learned from nor scored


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
    digests: Ints  # (N,) of each file's whole content; 0 if it cannot be read
    pixels: Array | None = (
        None  # (N, H, W) or (N, H, W, 3), for sets that pack their images; `paths` then name no files
    )

    @classmethod
    def concat(cls, parts: Sequence[Images]) -> Images:
        return cls(
            [name for part in parts for name in part.names],
            [path for part in parts for path in part.paths],
            np.concatenate([part.sizes for part in parts]),
            np.concatenate([part.digests for part in parts]),
            None if parts[0].pixels is None else np.concatenate([np.asarray(part.pixels) for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.names)

    def take(self, rows: Ints) -> Images:
        at = rows.tolist()
        names, paths = [self.names[i] for i in at], [self.paths[i] for i in at]
        return Images(
            names, paths, self.sizes[rows], self.digests[rows], None if self.pixels is None else self.pixels[rows]
        )

    def content(self, row: int) -> bytes:
        return Path(self.paths[row]).read_bytes() if self.pixels is None else self.pixels[row].tobytes()

    def rgb(self, row: int) -> Array:
        """(H, W, 3) bytes. Upright and in 8-bit colour, whatever the file holds."""
        if self.pixels is not None:
            return np.ascontiguousarray(np.broadcast_to(np.atleast_3d(self.pixels[row]), (*self.pixels.shape[1:3], 3)))
        pixels = decode(self.paths[row])
        if pixels.shape[1::-1] != tuple(self.sizes[row]):
            raise PpalError(f"the image {self.paths[row]} has changed its size since it was listed")
        return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)

    def named(self, names: Sequence[str]) -> Ints:
        """The rows of `names`."""
        rows = {name: row for row, name in enumerate(self.names)}
        return np.array([rows[name] for name in names], np.int64)


def copies(images: Images, of: Images) -> dict[int, int]:
    """For each row of `images` that has exactly the content of one in `of`, that one's row. A missing file has none."""
    first = {digest: row for row, digest in reversed(list(enumerate(of.digests.tolist()))) if digest}
    rows = np.flatnonzero(np.isin(images.digests, list(first)))
    return {row: first[digest] for row, digest in zip(rows.tolist(), images.digests[rows].tolist(), strict=True)}


@dataclass(frozen=True)
class Dataset:
    """N images with M boxes in all, in image order. An image with no box is confirmed to be empty.

    For classification, each image has one box, which is the whole image. For segmentation, it has no box but a mask.
    """

    images: Images
    classes: tuple[str, ...]
    counts: Ints  # (N,)
    labels: Ints  # (M,) indices into classes
    boxes: Floats  # (M, 4) x1, y1, x2, y2 in pixels
    ignored: Bools  # (M,) COCO's iscrowd or VOC's difficult: neither learned from nor scored
    areas: Floats  # (M,) for COCO's size ranges
    task: str = "detection"
    masks: list[str] | None = None  # (N,) paths of index masks
    mask_values: Array | None = None  # (256,) the class of each stored value, or IGNORED; None if they are the classes
    unchecked: Bools | None = None  # (N, C) nobody looked for this class in this image, so its absence says nothing

    @classmethod
    def concat(cls, parts: Sequence[Dataset]) -> Dataset:
        """Join sets that have the same classes."""
        images = Images.concat([part.images for part in parts])
        names = "counts", "labels", "boxes", "ignored", "areas"
        columns: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        masks = None if parts[0].masks is None else [path for part in parts for path in part.masks or ()]
        if len({None if part.mask_values is None else part.mask_values.tobytes() for part in parts if len(part)}) > 1:
            raise PpalError("cannot join sets whose masks number their classes differently")
        if any(part.unchecked is not None for part in parts):
            columns["unchecked"] = np.concatenate([part.unchecked_classes() for part in parts])
        return replace(parts[0], images=images, masks=masks, **columns)

    def __len__(self) -> int:
        return len(self.images)

    def take(self, rows: Ints) -> Dataset:
        at = instances_of(self.counts, rows)
        columns = self.labels[at], self.boxes[at], self.ignored[at], self.areas[at]
        masks = None if self.masks is None else [self.masks[row] for row in rows.tolist()]
        images, counts = self.images.take(rows), self.counts[rows]
        unchecked = None if self.unchecked is None else self.unchecked[rows]
        return Dataset(images, self.classes, counts, *columns, self.task, masks, self.mask_values, unchecked)

    def unchecked_classes(self, classes: Sequence[str] | None = None) -> Bools:
        """(N, C) for `classes`, by default this set's own. One that this set does not have counts as checked."""
        classes = self.classes if classes is None else classes
        if self.unchecked is None:
            return np.zeros((len(self), len(classes)), bool)
        padded = np.pad(self.unchecked, [(0, 0), (0, 1)])
        return padded[:, [self.classes.index(name) if name in self.classes else -1 for name in classes]]

    def mask(self, row: int) -> Array:
        """(H, W) bytes: each pixel's class, or IGNORED. A palette image is read as its indices."""
        assert self.masks is not None
        path, (width, height) = self.masks[row], self.images.sizes[row].tolist()
        with explained(f"cannot read the mask {path}"), Image.open(path) as image:
            if image.size != (width, height):
                raise PpalError(f"the mask {path} is {image.width}×{image.height}, but its image is {width}×{height}")
            values = np.array(image)
        if values.ndim == 3:
            colours = values[..., : 3 if values.shape[2] > 2 else 1]
            if (colours != colours[..., :1]).any():
                raise PpalError(f"the mask {path} is in colour; save each pixel's class number, in grey or a palette")
            values = values[..., 0]
        if values.dtype != np.uint8 and not np.isin(values, range(256)).all():
            raise PpalError(f"the mask {path} holds values that are not whole numbers from 0 to {IGNORED}")
        values = values.astype(np.uint8, copy=False)
        return values if self.mask_values is None else self.mask_values[values]

    def has_labels(self) -> bool:
        """Whether any box or pixel is not ignored."""
        if self.masks is None:
            return not self.ignored.all()
        return any((self.mask(row) != IGNORED).any() for row in range(len(self)))

    def with_classes(self, classes: tuple[str, ...]) -> Dataset:
        """The same labels, numbered by a class list that holds all of this set's names."""
        numbers = np.array([classes.index(name) for name in self.classes], np.int64)
        values = self.mask_values
        if self.masks is not None:
            renumbered = np.pad(numbers, (0, 256 - len(numbers)), constant_values=IGNORED).astype(np.uint8)
            values = renumbered if values is None else renumbered[values]
        unchecked = None if self.unchecked is None else self.unchecked_classes(classes)
        return replace(self, classes=classes, labels=numbers[self.labels], mask_values=values, unchecked=unchecked)

    def fingerprints(self) -> dict[str, int]:
        """For each image, a number that changes with its content or its labels."""
        rows = zip(self.images.names, self.images.digests.tolist(), self.label_bytes(), strict=True)
        return {name: digest_of(digest.to_bytes(8, signed=True) + labels) for name, digest, labels in rows}

    def label_bytes(self) -> Iterator[bytes]:
        """All that each image's labels say."""
        columns = np.column_stack([self.labels, self.boxes, self.ignored]).astype(np.float64)
        values = b"" if self.mask_values is None else self.mask_values.tobytes()
        for row, span in enumerate(spans(self.counts)):
            mask = b"" if self.masks is None else Path(self.masks[row]).read_bytes() + values
            unchecked = b"" if self.unchecked is None else np.flatnonzero(self.unchecked[row]).tobytes()
            yield mask + columns[span].tobytes() + unchecked
