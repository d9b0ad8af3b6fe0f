"""PPAL's second stage, for any distance between images."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ppal.arrays import Bools, Floats, Ints
from ppal.errors import PpalError
from ppal.neighbours import nearest
from ppal.predictions import Predictions
from ppal.predictions.checks import checked_count, checked_flag
from ppal.strategies.base import Context, Picks, Selector
from ppal.strategies.kcenter import Distances, farthest_first, from_matrix, in_blocks, k_medoids, swap_within_clusters
from ppal.strategies.vectors import image_embedding, unit

MAX_CANDIDATES = 200_000
"""Memory grows in step with the candidates, but time with their square."""

_HELD = 10_000  # up to this many candidates, all pairs are computed once and held, in 400 MB
_SWAPS = 2  # rounds of a closer search, which wins back what an estimate's errors cost
_LABELLED = 4096  # labelled images that are all compared with; of more, those nearest to the candidates


@dataclass(frozen=True)
class Metric:
    """A symmetric distance between the comparable images of a table.

    Attributes:
        between: the (rows, columns) distances. It is given one array twice for all pairs of a set, and need not give
            0 for an image and itself.
        estimated: whether they only estimate the true ones.
    """

    between: Callable[[Ints, Ints], Floats]
    estimated: bool = False


@dataclass
class MedoidSelector(Selector):
    """k-center-greedy, then k-medoids.

    All pairs are held for up to 10,000 candidates, and computed as needed beyond that. Time grows with the square, so
    more than 200,000 candidates are refused: on a larger pool, put a scorer first. A pick's `cluster_size` and
    `cluster_spread` are how many candidates it stands for, and their mean distance from it.

    Attributes:
        steps: k-medoids steps at most; 0 gives plain k-center-greedy.
        avoid_labelled: the labelled images are centres that exist already. It is on in projects and `ppal select`.
    """

    steps: int = 100
    avoid_labelled: bool = False
    max_candidates = MAX_CANDIDATES

    def __post_init__(self) -> None:
        checked_count("steps", self.steps)
        if checked_flag("avoid_labelled", self.avoid_labelled):
            self.needs = replace(self.needs, labelled=True)

    @abstractmethod
    def metric(self, table: Predictions, context: Context) -> Metric: ...

    def comparable(self, table: Predictions) -> Bools:
        """The images on which the distance means something. The others only fill a shortfall."""
        return np.ones(len(table), bool)

    def sketch(self, table: Predictions) -> Floats:
        """(N, D) vectors whose cosines roughly follow the distance."""
        return image_embedding(table)

    def select(self, candidates: Predictions, count: int, context: Context) -> Picks:
        comparable = self.comparable(candidates)
        rows = np.flatnonzero(comparable)
        if len(rows) <= count:
            rows = np.concatenate([rows, context.rng.permutation(np.flatnonzero(~comparable))])[:count]
            return Picks(rows, {"cluster_size": np.ones(count, np.int64), "cluster_spread": np.zeros(count)})
        avoiding = context.labelled if self.avoid_labelled else None
        table = self._with_labelled(candidates, avoiding, context.device) if avoiding else candidates
        metric, covered = self.metric(table, context), np.full(len(rows), np.inf, np.float32)
        for block in in_blocks(np.arange(len(candidates), len(table)), len(rows)):
            np.minimum(covered, metric.between(block, rows).min(0), out=covered)

        between = _distances(metric, rows)
        centres, _ = farthest_first(between, covered, count, context.rng)
        centres, clusters, gaps = k_medoids(between, centres, self.steps, covered)
        for _ in range(_SWAPS if metric.estimated and self.steps else 0):
            centres = swap_within_clusters(between, centres, clusters, gaps)
            centres, clusters, gaps = k_medoids(between, centres, self.steps, covered)
        served = clusters >= 0
        sizes = np.bincount(clusters[served])
        spread = np.bincount(clusters[served], gaps[served]) / sizes
        return Picks(rows[centres], {"cluster_size": sizes, "cluster_spread": spread})

    def _with_labelled(self, table: Predictions, labelled: Predictions, device: str) -> Predictions:
        """`table`, followed by the labelled images that bear on it."""
        rows = np.flatnonzero(self.comparable(labelled))
        if not len(rows):
            return table
        mine, theirs = self.sketch(table), self.sketch(labelled)[rows]
        if mine.shape[1] != theirs.shape[1]:
            raise PpalError(f"labelled has vectors of width {theirs.shape[1]}, and the pool of {mine.shape[1]}")
        if len(rows) > max(_LABELLED, len(table)):
            rows = rows[np.unique(nearest(unit(mine), unit(theirs), max(1, _LABELLED // len(table)), device)[1])]
        names = {name if name in table and name in labelled else "features" for name in self.needs.columns}
        names |= {"boxes"} if "boxes" in table and "boxes" in labelled else set()  # they mark a detector's table
        return Predictions.concat([table.only(names), labelled.only(names).take(rows)])


def _distances(metric: Metric, images: Ints) -> Distances:
    """`metric` among `images`, by their positions there, with each at 0 from itself."""

    def between(rows: Ints, columns: Ints | None) -> Floats:
        some = images[rows]
        others = some if columns is rows else images if columns is None else images[columns]
        distance = metric.between(some, others)
        _, row, column = np.intersect1d(some, others, assume_unique=True, return_indices=True)
        distance[row, column] = 0
        return distance

    everyone = np.arange(len(images))
    return from_matrix(between(everyone, everyone)) if len(images) <= _HELD else between
