"""The classic measures of a single model's doubt (Settles, Active Learning Literature Survey, 2009)."""

import numpy as np

from ppal.arrays import Floats
from ppal.predictions import Predictions, distributions
from ppal.strategies.base import Context, Needs
from ppal.strategies.instances import InstanceScorer
from ppal.strategies.registry import register


@register("least-confidence")
class LeastConfidence(InstanceScorer):
    """1 less the largest probability."""

    needs = Needs(columns={"probs"})

    def instance_scores(self, shard: Predictions, context: Context) -> Floats:
        return 1 - distributions(shard).max(1)


@register("margin")
class Margin(InstanceScorer):
    """1 less the gap between the two largest probabilities."""

    needs = Needs(columns={"probs"})

    def instance_scores(self, shard: Predictions, context: Context) -> Floats:
        probs = np.pad(distributions(shard), [(0, 0), (1, 0)])  # so that a single class has a runner-up
        second, first = np.partition(probs, -2)[:, -2:].T
        return 1 - (first - second)
