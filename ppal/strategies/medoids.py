"""PPAL's second stage, for any distance between images."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from ppal.arrays import Bools, Floats, Ints
from ppal.predictions import Predictions
from ppal.predictions.checks import checked_count
from ppal.strategies.base import Context, Picks, Selector
from ppal.strategies.kcenter import farthest_first, k_medoids

MAX_CANDIDATES = 50_000
"""All pairs are held in float32, which is 10 GB at this size."""


@dataclass
class MedoidSelector(Selector):
    """k-center-greedy, then at most `steps` of k-medoids. With `steps=0` it is plain k-center-greedy."""

    steps: int = 100
    max_candidates = MAX_CANDIDATES

    def __post_init__(self) -> None:
        checked_count("steps", self.steps)

    @abstractmethod
    def distances(self, table: Predictions, context: Context) -> Floats:
        """A symmetric (N, N) distance."""

    def comparable(self, table: Predictions) -> Bools:
        """The images on which the distance means something. The others only fill a shortfall."""
        return np.ones(len(table), bool)

    def select(self, candidates: Predictions, count: int, context: Context) -> Picks:
        comparable = self.comparable(candidates)
        rows = np.flatnonzero(comparable)
        if len(rows) <= count:
            rows = np.concatenate([rows, context.rng.permutation(np.flatnonzero(~comparable))])[:count]
            return Picks(rows, {"cluster_size": np.ones(count, np.int64), "cluster_spread": np.zeros(count)})
        distance = self.distances(candidates.take(rows), context)

        def between(some: Ints, others: Ints | None) -> Floats:
            return distance[some] if others is None else distance[np.ix_(some, others)]

        centres, _ = farthest_first(between, np.full(len(rows), np.inf), count, context.rng)
        centres, clusters = k_medoids(distance, centres, self.steps)
        sizes = np.bincount(clusters)
        spread = np.bincount(clusters, distance[np.arange(len(rows)), centres[clusters]]) / sizes
        return Picks(rows[centres], {"cluster_size": sizes, "cluster_spread": spread})
