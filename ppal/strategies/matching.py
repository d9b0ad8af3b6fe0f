"""The arithmetic of CCMS: best matches between the instances of all pairs of images.

Three things make it far cheaper than comparing padded images. Instances meet only within their class. Each product
serves both directions, so only one triangle is computed. And images with equally many instances of a class are packed
into tiles that stay in the cache, where a best match is a maximum along an axis.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d

from ppal.arrays import Floats, Ints, spans, starts
from ppal.strategies.vectors import unit

_TILE = {"cpu": 1024}  # instances a tile; accelerators want larger products
_LARGE_TILE = 8192
_SMALL_TILE = 128  # below this, padding costs less than another product would


@dataclass(frozen=True)
class _Tile:
    """One class's instances in some images. Short images repeat an instance with weight 0, which moves no maximum."""

    images: Tensor  # (n,)
    features: Tensor  # (slots × n, D), of unit length, slot after slot
    weights: Tensor  # (slots, n)


def matched_sums(
    features: Floats, rows: Ints, images: Ints, labels: Ints, weights: Floats, num_images: int, device: str
) -> Floats:
    """For images A ≠ B: Σ weight · (best cosine with the other image's instances of that class + 1), over both.

    Instance i has the vector `features[rows[i]]`; `images` must ascend. Returns a symmetric (N, N) array.
    """
    size = _TILE.get(torch.device(device).type, _LARGE_TILE)
    sums = torch.zeros(num_images, num_images, device=device)
    by_class = np.argsort(labels, kind="stable")
    for span in spans(np.unique(labels, return_counts=True)[1]):
        members = by_class[span]
        tiles = [
            _Tile(
                torch.from_numpy(images[members[slots[0]]]).to(device),
                torch.from_numpy(unit(features[rows[members[slots.ravel()]]])).to(device),
                torch.from_numpy(weights[members[slots]] * real).to(device),
            )
            for slots, real in _pack(np.unique(images[members], return_counts=True)[1], size)
        ]
        for index, tile in enumerate(tiles):
            blocks = [_match(tile, other) for other in tiles[index:]]
            blocks[0] /= 2  # a tile against itself holds each pair twice
            columns = torch.cat([other.images for other in tiles[index:]])
            sums.view(-1).index_add_(
                0, (tile.images[:, None] * num_images + columns).view(-1), torch.cat(blocks, dim=1).view(-1)
            )
    for start in range(0, num_images, size):  # sums += sums.T, without a second N×N array
        strip = sums[start : start + size, start:] + sums[start:, start : start + size].T
        sums[start : start + size, start:] = strip
        sums[start:, start : start + size] = strip.T
    return sums.cpu().numpy()


def _pack(counts: Ints, size: int) -> Iterator[tuple[Ints, np.ndarray]]:
    """Group images of like counts into tiles. Yields (slots, n) instance indices, and which of them are no padding."""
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


def _match(a: _Tile, b: _Tile) -> Tensor:
    """(images of a, images of b): the weighted best matches in both directions."""
    cosines = _products(a.features, b.features).reshape(*a.weights.shape, *b.weights.shape)
    from_a = cosines.amax(2).add_(1).mul_(a.weights[:, :, None]).sum(0)
    from_b = cosines.amax(0).add_(1).mul_(b.weights).sum(1)
    return from_a.add_(from_b)


def _products(a: Tensor, b: Tensor) -> Tensor:
    """a @ b.T. As a 1×1 convolution it goes to oneDNN, which uses AVX-512 on AMD processors too, where MKL does not.

    Small products would not repay oneDNN's set-up, and on a GPU a convolution would round to TF32.
    """
    if a.is_cpu and min(len(a), len(b)) >= 256:
        return conv2d(a[None, :, None].permute(0, 3, 1, 2), b[:, :, None, None])[0, :, :, 0].T
    return a @ b.T
