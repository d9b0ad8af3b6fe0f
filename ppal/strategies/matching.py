"""Exact CCMS: best matches between the boxes of two sets of images.

Boxes meet only within their class, and each product serves both directions.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ppal.arrays import Floats, Ints
from ppal.strategies.tiles import Boxes, Tile, products


class Matches:
    """The similarity of images that have boxes. An image with none is at 0 from all."""

    def __init__(self, boxes: Boxes) -> None:
        self._boxes = boxes
        self._columns: Ints = np.zeros(0, np.int64)  # the last that were asked for, since most calls repeat them
        self._tiles: dict[int, list[Tile]] = {}

    def __call__(self, rows: Ints, columns: Ints) -> Floats:
        sums = torch.zeros(len(rows), len(columns), device=self._boxes.device)
        if rows is columns:  # one triangle is enough
            for _, _, unread in self._boxes.by_class(rows):
                tiles = list(unread)
                for index, tile in enumerate(tiles):
                    _add_matches(sums, tile, tiles[index:])
            add_transpose(sums)
        else:
            if not np.array_equal(columns, self._columns):
                self._columns, self._tiles = columns.copy(), {}
                self._tiles.update((label, list(tiles)) for label, _, tiles in self._boxes.by_class(columns))
            for label, _, unread in self._boxes.by_class(rows):
                for tile in unread if label in self._tiles else ():
                    _add_matches(sums, tile, self._tiles[label])
        return sums.div_(2).cpu().numpy()


def add_transpose(square: Tensor, strip: int = 1024) -> None:
    """square += square.T, without a second N×N array."""
    for start in range(0, len(square), strip):
        both = square[start : start + strip, start:] + square[start:, start : start + strip].T
        square[start : start + strip, start:] = both
        square[start:, start : start + strip] = both.T


def _add_matches(sums: Tensor, tile: Tile, others: Sequence[Tile]) -> None:
    blocks = [_match(tile, other) for other in others]
    if others[0] is tile:
        blocks[0] /= 2  # a tile against itself holds each pair twice
    at = tile.images[:, None] * sums.shape[1] + torch.cat([other.images for other in others])
    sums.view(-1).index_add_(0, at.view(-1), torch.cat(blocks, dim=1).view(-1))


def _match(a: Tile, b: Tile) -> Tensor:
    """(images of a, images of b): the weighted best matches in both directions."""
    cosines = products(a.features, b.features).reshape(*a.weights.shape, *b.weights.shape)
    from_a = cosines.amax(2).add_(1).mul_(a.weights[:, :, None]).sum(0)
    from_b = cosines.amax(0).add_(1).mul_(b.weights).sum(1)
    return from_a.add_(from_b)
