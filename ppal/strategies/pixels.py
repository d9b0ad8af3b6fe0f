"""Scorers for segmentation. A learner averages each measure over an image's pixels as it predicts them."""

from dataclasses import replace

from ppal.arrays import Floats
from ppal.predictions import Predictions
from ppal.strategies.base import Context, Needs, Scorer
from ppal.strategies.chain import Strategy

_MEASURES = ("entropy", "margin", "cod")


class PixelMean(Scorer):
    """Stands in for the scorer `name`, by reading the column `pixel_<name>`."""

    def __init__(self, name: str, needs: Needs) -> None:
        self.name, self.needs = name, replace(needs, columns={f"pixel_{name}"})

    def score(self, shard: Predictions, context: Context) -> Floats:
        return shard[f"pixel_{self.name}"]


def on_pixels(strategy: Strategy) -> Strategy:
    """The strategy for tables that have means over pixels in place of instances."""
    if strategy.scorer and strategy.scorer.name in _MEASURES:
        return replace(strategy, scorer=PixelMean(strategy.scorer.name, strategy.scorer.needs))
    return strategy
