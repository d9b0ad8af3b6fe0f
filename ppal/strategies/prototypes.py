"""An estimate of CCMS that compares no two boxes.

k-means gives each class some prototypes, and a box stands for its nearest. Every prototype's best match in every image
is computed exactly, once. The similarity of two images is then a weighted sum of look-ups in that table.

What the prototypes miss of a box is largely what it shares with the rest of its image: the scene and the light.
So each image also keeps its boxes' mean residual, and the product of two images' residuals is added.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from ppal.arrays import Floats, Ints, instances_of, starts
from ppal.neighbours import k_means
from ppal.strategies.matching import add_transpose
from ppal.strategies.tiles import Boxes, products

_PER_ROOT = 3  # a class of m boxes has this × √m prototypes
_MOST = 8192  # or fewer, to have about this many at most,
_TABLE_VALUES = 2**28  # and a table within 1 GB
_SAMPLE = 12  # boxes a prototype that k-means sees
_BLOCK = 256


class EstimatedMatches:
    """The counterpart of `Matches`. The estimate depends on the boxes alone, not on a selection's seed."""

    def __init__(self, boxes: Boxes) -> None:
        self._boxes, everyone = boxes, np.arange(len(boxes.counts))
        sizes = np.bincount(boxes.labels)
        wanted = _PER_ROOT * np.sqrt(sizes)
        wanted *= min(1, min(_MOST, _TABLE_VALUES / len(everyone)) / wanted.sum())
        counts = np.minimum(sizes, np.ceil(wanted).astype(np.int64))
        firsts, rng = starts(counts), np.random.default_rng(0)
        width = boxes.features.shape[1]

        self._cells = np.empty(len(boxes.labels), np.int64)  # each box's prototype
        self._best = torch.zeros(int(counts.sum()), len(everyone), device=boxes.device)  # cosine + 1; 0 with no match
        means, prototypes = torch.zeros(len(everyone), width, device=boxes.device), []
        for label, members, tiles in boxes.by_class(everyone):
            first, count = int(firsts[label]), int(counts[label])
            sample = boxes.vectors(rng.permutation(members)[: _SAMPLE * count]).cpu().numpy()
            own = boxes.tensor(k_means(sample, np.arange(count), boxes.device, steps=2)[0])
            halves, best = own.square().sum(1) / 2, torch.full((len(everyone), count), -1.0, device=boxes.device)
            for tile in tiles:
                cosines = products(tile.features, own).reshape(*tile.boxes.shape, count)
                best[tile.images] = cosines.amax(0)
                self._cells[tile.boxes[tile.real]] = first + _last_argmax(cosines.sub_(halves))[tile.real]
                means[tile.images] += tile.features.view(*tile.boxes.shape, width).mul_(tile.weights[..., None]).sum(0)
            self._best[first : first + count] = best.add_(1).T
            prototypes.append(own)
        self._residuals = means - _weighted_sums(torch.cat(prototypes), *self._bags(everyone))

    def __call__(self, rows: Ints, columns: Ints) -> Floats:
        sums = self._directed(rows, columns)
        if rows is columns:
            add_transpose(sums)
        else:
            sums += self._directed(columns, rows).T
        mine, theirs = (self._residuals[self._boxes.tensor(images)] for images in (rows, columns))
        return sums.addmm_(mine, theirs.T, beta=0.5).cpu().numpy()

    def _directed(self, rows: Ints, columns: Ints) -> Tensor:
        """How well the boxes of `rows` are matched in `columns`."""
        bags, at = self._bags(rows), self._boxes.tensor(columns)
        if len(bags[0]) * self._best.shape[1] < 4 * len(self._best) * len(columns):  # cheaper than picking columns
            return _weighted_sums(self._best, *bags).index_select(1, at)
        sums = self._best.new_empty(len(rows), len(columns))
        for start in range(0, len(at), _BLOCK):
            block = slice(start, start + _BLOCK)
            sums[:, block] = _weighted_sums(self._best.index_select(1, at[block]), *bags)
        return sums

    def _bags(self, images: Ints) -> list[Tensor]:
        """The prototypes of the boxes of `images`, where each image's start, and the boxes' weights."""
        boxes = self._boxes
        at = instances_of(boxes.counts, images)
        return [boxes.tensor(part) for part in (self._cells[at], starts(boxes.counts[images]), boxes.weights[at])]


def _weighted_sums(table: Tensor, rows: Tensor, firsts: Tensor, weights: Tensor) -> Tensor:
    """A sparse matrix times `table`, added up in a fixed order on every device."""
    return embedding_bag(rows, table, firsts, mode="sum", per_sample_weights=weights)


def _last_argmax(values: Tensor) -> Ints:
    """Along the last axis. NumPy's is vectorised, and torch's for the CPU is not."""
    return values.numpy().argmax(-1) if values.is_cpu else values.argmax(-1).cpu().numpy()
