"""The baseline that every other strategy has to beat."""

from ppal.arrays import Floats
from ppal.predictions import Predictions
from ppal.strategies.base import Context, Needs, Picks, Scorer, Selector
from ppal.strategies.registry import register


@register("random")
class RandomScorer(Scorer):
    """A uniform sample of the pool."""

    needs = Needs(columns=frozenset())

    def score(self, shard: Predictions, context: Context) -> Floats:
        return context.rng.random(len(shard))


@register("random")
class RandomSelector(Selector):
    """A uniform sample."""

    needs = Needs(columns=frozenset())

    def select(self, candidates: Predictions, count: int, context: Context) -> Picks:
        draws = context.rng.random(len(candidates))
        rows = draws.argsort()[::-1][:count]
        return Picks(rows, {"random": draws[rows]})
