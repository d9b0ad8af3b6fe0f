"""What a label for each image would be worth, before any thought of the other images in the batch."""

from dataclasses import dataclass

import numpy as np

from ppal.arrays import Floats
from ppal.predictions import Pool, Predictions
from ppal.strategies.base import Context
from ppal.strategies.confidence import Margin

_PRIOR_BOXES = 5  # a few boxes more or less say little about a class
_UNSEEN = 0.01  # the evidence, as of one score of 0.1, that any image holds something the model has missed
_BLANK_SHARE = 0.25  # of all worth, at most, for the images that show less evidence than that


def evidence(table: Predictions) -> Floats:
    """(M,) squared scores, so that a flood of weak boxes counts for little. A true box counts 1."""
    return np.square(table.scores, dtype=np.float64)


def class_evidence(table: Predictions) -> Floats:
    """(C,)."""
    return np.bincount(table.labels, evidence(table), table.num_classes).astype(np.float64)


def limit_blanks(factors: dict[str, Floats]) -> None:
    """Lower the `content` of images in which the model sees nothing, so that their number does not fill a batch."""
    blank, worth = factors["content"] ** 2 < 2 * _UNSEEN, np.prod(list(factors.values()), 0)
    if blank.any() and not blank.all():
        allowed = worth[~blank].sum() * _BLANK_SHARE / (1 - _BLANK_SHARE)
        factors["content"][blank] *= min(1, allowed / worth[blank].sum())


@dataclass(frozen=True)
class Worth:
    """`rarity` is (C,), and 1 for the pool's average box."""

    rarity: Floats

    @classmethod
    def of(cls, pool: Pool, count: int, truth: Predictions | None) -> Worth:
        """A class is as rare as its boxes would be few among the labels, after a random batch of `count` images."""
        seen = np.sum([class_evidence(shard) for shard in pool.shards()], 0) + 1e-9
        shares, known = seen / seen.sum(), class_evidence(truth) if truth else np.zeros(len(seen))
        usual = known.sum() / len(truth) if truth else seen.sum() / len(pool)
        rarity = 1 / (_PRIOR_BOXES + known + count * usual * shares)
        return cls(rarity / (rarity @ shares))

    def factors(self, table: Predictions, context: Context) -> dict[str, Floats]:
        """Three numbers for each image, whose product is its worth."""
        if table.is_classification:
            doubt = Margin().instance_scores(table, context).astype(np.float64)
            return {"uncertainty": doubt, "rarity": self.rarity[table.labels], "content": np.ones(len(table))}
        weights = evidence(table)
        total = table.sum_per_image(weights) + _UNSEEN
        return {
            "uncertainty": (table.sum_per_image(weights * (1 - table.scores)) + _UNSEEN) / total,
            "rarity": (table.sum_per_image(weights * self.rarity[table.labels]) + _UNSEEN) / total,
            "content": np.sqrt(total),
        }
