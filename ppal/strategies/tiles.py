"""Boxes laid out for matrix products.

Images with about equally many boxes of a class are packed into tiles that stay in the cache. In a product with a tile,
an image's best match is a maximum along an axis.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d

from ppal.arrays import Bools, Floats, Ints, instances_of, owners, spans, starts

_TILE = {"cpu": 1024}  # boxes a tile; accelerators want larger products
_LARGE_TILE = 8192
_SMALL_TILE = 128  # below this, padding costs less than another product would


@dataclass(frozen=True)
class Tile:
    """One class's boxes in some images. Short images repeat a box with weight 0, which moves no maximum."""

    images: Tensor  # (n,) positions among the images that were packed
    boxes: Ints  # (slots, n)
    real: Bools  # (slots, n), false for padding
    features: Tensor  # (slots × n, D), of unit length, slot after slot
    weights: Tensor  # (slots, n)


@dataclass(frozen=True)
class Boxes:
    """The boxes that take part in CCMS, image after image. Box i has the vector `features[rows[i]]`."""

    features: Floats
    rows: Ints
    counts: Ints
    labels: Ints
    weights: Floats  # an image's sum to 1
    device: str

    @property
    def tile_size(self) -> int:
        return _TILE.get(torch.device(self.device).type, _LARGE_TILE)

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def vectors(self, boxes: Ints) -> Tensor:
        """The features of `boxes`, of unit length. A zero vector stays zero."""
        vectors = self.tensor(self.features.take(self.rows[boxes], axis=0))
        if vectors.numel():
            largest = vectors.abs().amax(1, keepdim=True)
            vectors /= largest.masked_fill_(largest == 0, 1)  # so that no square leaves float32's range
            vectors /= torch.linalg.vector_norm(vectors, dim=1, keepdim=True).clamp_(min=1)
        return vectors

    def by_class(self, images: Ints) -> Iterator[tuple[int, Ints, Iterator[Tile]]]:
        """For each class in `images`: its label, its boxes, and their tiles, which are made as they are read."""
        boxes, places = instances_of(self.counts, images), owners(self.counts[images])
        order = np.argsort(self.labels[boxes], kind="stable")
        labels, sizes = np.unique(self.labels[boxes], return_counts=True)
        for label, span in zip(labels.tolist(), spans(sizes), strict=True):
            yield label, boxes[order[span]], self._tiles(boxes[order[span]], places[order[span]])

    def _tiles(self, boxes: Ints, places: Ints) -> Iterator[Tile]:
        for slots, real in _pack(np.unique(places, return_counts=True)[1], self.tile_size):
            packed = boxes[slots]
            weights = self.tensor(self.weights[packed] * real)
            yield Tile(self.tensor(places[slots[0]]), packed, real, self.vectors(packed.ravel()), weights)


def _pack(counts: Ints, size: int) -> Iterator[tuple[Ints, Bools]]:
    """Group images of like counts into tiles. Yields (slots, n) box indices, and which of them are no padding."""
    order = np.argsort(-counts, kind="stable")
    first, start = starts(counts), 0
    while start < len(order):
        width = counts[order[start]]
        group = order[start : start + size // width]
        alike = np.count_nonzero(counts[group] >= 0.9 * width)
        group = group[: max(alike, _SMALL_TILE // width)]
        slots = np.arange(width)[:, None]
        yield first[group] + np.minimum(slots, counts[group] - 1), slots < counts[group]
        start += len(group)


def products(a: Tensor, b: Tensor) -> Tensor:
    """a @ b.T. As a 1×1 convolution it goes to oneDNN, which uses AVX-512 on AMD processors too, where MKL does not.

    Small products would not repay oneDNN's set-up, and on a GPU a convolution would round to TF32.
    """
    if a.is_cpu and min(len(a), len(b)) >= 256:
        return conv2d(a[None, :, None].permute(0, 3, 1, 2), b[:, :, None, None])[0, :, :, 0].T
    return a @ b.T
