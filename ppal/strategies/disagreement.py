"""Scorers that compare opinions: of a committee, of dropout passes, or of one model at two times."""

from dataclasses import dataclass

import numpy as np
from scipy.special import entr

from ppal.arrays import Floats
from ppal.errors import PpalError
from ppal.predictions import Predictions, distributions
from ppal.predictions.checks import checked_count
from ppal.strategies.base import Context, Needs
from ppal.strategies.instances import InstanceScorer
from ppal.strategies.registry import register


def vote_shares(probs: Floats, num_classes: int) -> Floats:
    """(M, outcomes) from (M, members, outcomes). A member votes for its best class, if it saw the object at all."""
    classes = probs[..., :num_classes]
    votes = np.where(classes.any(2), classes.argmax(2), num_classes)
    return (votes[..., None] == np.arange(num_classes + 1)).mean(1)


def mutual_information(probs: Floats) -> Floats:
    """H(mean p) − mean H(p) over the member axis, which is also the mean of KL(p ‖ mean p)."""
    return (entr(probs.mean(1, dtype=np.float64)).sum(1) - entr(probs, dtype=np.float64).sum(2).mean(1)).clip(0)


def output_discrepancy(now: Floats, before: Floats) -> Floats:
    """½‖p_now − p_before‖² along the last axis (Huang et al., ICCV 2021)."""
    return np.square(now - before).sum(-1) / 2


def _opinions(shard: Predictions, column: str) -> Floats:
    if shard[column].ndim != 3:
        raise PpalError(f"{column} has shape {shard[column].shape}; expected (instances, members, outcomes)")
    return shard[column]


@dataclass
class CommitteeScorer(InstanceScorer):
    """Each round trains further models, each on a bootstrap sample of the labels. Only the first model is evaluated.

    Two detectors' boxes are matched by IoU ≥ 0.5. One that has no box for an object votes for the background.

    Attributes:
        members: how many models there are in all.
    """

    members: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        self.needs = Needs(columns={"probs"}, versus="committee", members=checked_count("members", self.members, 2))


@register("vote-entropy")
class VoteEntropy(CommitteeScorer):
    """The entropy of a committee's votes."""

    def instance_scores(self, shard: Predictions, context: Context) -> Floats:
        return entr(vote_shares(_opinions(shard, "member_probs"), shard.num_classes)).sum(1)


@register("variation-ratio")
class VariationRatio(CommitteeScorer):
    """The share of a committee's votes against its favourite."""

    def instance_scores(self, shard: Predictions, context: Context) -> Floats:
        return 1 - vote_shares(_opinions(shard, "member_probs"), shard.num_classes).max(1)


@register("kl-disagreement")
class KLDisagreement(CommitteeScorer):
    """The mean divergence of a committee's members from their consensus."""

    def instance_scores(self, shard: Predictions, context: Context) -> Floats:
        return mutual_information(_opinions(shard, "member_probs"))


@register("dbal")
class DBAL(InstanceScorer):
    """The entropy of the mean of dropout passes.

    Gal, Islam and Ghahramani, ICML 2017.
    """

    needs = Needs(columns={"dropout_probs"})

    def instance_scores(self, shard: Predictions, context: Context) -> Floats:
        return entr(_opinions(shard, "dropout_probs").mean(1)).sum(1)


@register("bald")
class BALD(DBAL):
    """The information that a label would give about the weights, from dropout passes.

    H(mean p) − mean H(p), on `dropout_probs`.
    """

    def instance_scores(self, shard: Predictions, context: Context) -> Floats:
        return mutual_information(_opinions(shard, "dropout_probs"))


@register("cod")
class COD(InstanceScorer):
    """How far the outputs moved since the last round's model.

    Huang et al., ICCV 2021: ½‖p − p′‖², or 1 − ‖p‖² with no earlier model. For segmentation it is the mean over the
    pixels. It switches on a warm start, since from fresh weights it would measure the noise of seeds; `--restart`
    overrides that.
    """

    needs = Needs(columns={"probs"}, versus="previous")

    def instance_scores(self, shard: Predictions, context: Context) -> Floats:
        if "member_probs" not in shard:
            return 1 - np.square(distributions(shard)).sum(1)
        probs = _opinions(shard, "member_probs")
        return output_discrepancy(probs[:, 0], probs[:, -1])


@register("tod")
class TOD(COD):
    """How far the outputs moved in the last quarter of training.

    It is `cod` against this model at three quarters of its training, which is ppal's own choice.
    """

    needs = Needs(columns={"probs"}, versus="snapshot")
