"""Scorers that read what a training add-on has learned."""

from ppal.arrays import Floats
from ppal.predictions import Predictions
from ppal.strategies.base import Context, Needs, Scorer
from ppal.strategies.registry import register


@register("learning-loss")
class PredictedLoss(Scorer):
    """The loss that a module, trained with the model, expects.

    Yoo and Kweon, CVPR 2019. It switches on the add-on `learning-loss`.
    """

    needs = Needs(columns={"predicted_loss"}, addons={"learning-loss"})

    def score(self, shard: Predictions, context: Context) -> Floats:
        return shard["predicted_loss"]


@register("vaal")
class Novelty(Scorer):
    """How surely an adversary tells the image from the labelled ones.

    Sinha, Ebrahimi and Darrell, ICCV 2019. It switches on the add-on `vaal`.
    """

    needs = Needs(columns={"novelty"}, addons={"vaal"})

    def score(self, shard: Predictions, context: Context) -> Floats:
        return shard["novelty"]
