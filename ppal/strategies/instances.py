"""From instances to images: what lets one scorer serve detection and classification."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from ppal.arrays import Floats, owners
from ppal.errors import PpalError, unknown
from ppal.predictions import Predictions
from ppal.strategies.base import Context, Scorer

_REDUCTIONS = ("sum", "mean", "max")


@dataclass
class InstanceScorer(Scorer):
    """Scores each instance with a number from 0 up, and reduces them over the image. With none, an image scores 0.

    Attributes:
        min_score: weaker detections are left out. A classifier's one instance always counts.
        reduce: `sum`, `mean` or `max`. A sum favours crowded images, which cost more to label.

    Example:
        >>> import ppal
        >>> pool = ppal.Predictions(["a", "b", "c"], [1, 2, 0], [0, 0, 1], [0.9, 0.5, 0.6], num_classes=2)
        >>> class Weakest(ppal.InstanceScorer):
        ...     def instance_scores(self, shard, context):
        ...         return 1 - shard.scores
        >>> ppal.select(pool, 1, ppal.Strategy(Weakest(reduce="max"))).image_ids
        ['b']
    """

    min_score: float = 0.05
    reduce: str = "sum"

    def __post_init__(self) -> None:
        if not 0 <= self.min_score <= 1:
            raise PpalError(f"min_score must lie in [0, 1], not {self.min_score}")
        if self.reduce not in _REDUCTIONS:
            raise unknown("reduction", self.reduce, _REDUCTIONS)

    @abstractmethod
    def instance_scores(self, shard: Predictions, context: Context) -> Floats:
        """One score for each instance of the shard, (M,).

        Args:
            shard: some of the pool's images, with the columns of `needs`.
            context: what else the strategy may know.
        """

    def score(self, shard: Predictions, context: Context) -> Floats:
        counted = (shard.scores >= self.min_score) | shard.is_classification
        values = self.instance_scores(shard, context) * counted
        if self.reduce == "max":
            best = np.zeros(len(shard))
            np.maximum.at(best, owners(shard.counts), values)
            return best
        total = shard.sum_per_image(values)
        return total / shard.sum_per_image(counted).clip(1) if self.reduce == "mean" else total
