"""What a label for each image would be worth, before any thought of the other images in the batch."""

import numpy as np

from ppal.arrays import Floats
from ppal.predictions import Pool, Predictions
from ppal.strategies.base import Context
from ppal.strategies.confidence import Margin

_PRIOR = 5  # a few instances more or less say little about a class
_COMMON = 2 / 3  # of an even share: no class of a classifier is rare above this
_UNSEEN = 0.01  # the evidence, as of one score of 0.1, that any image holds something the model has missed
_BLANK_SHARE = 0.25  # of all worth, at most, for the images that show less evidence than that


def evidence(table: Predictions) -> Floats:
    """(M,) squared scores, so that a flood of weak boxes counts for little. A true box or a whole image counts 1."""
    return np.ones(len(table)) if table.is_classification else np.square(table.scores, dtype=np.float64)


def worth_factors(pool: Pool, count: int, context: Context) -> dict[str, Floats]:
    """Numbers for each image of the pool, whose product is its worth in a batch of `count`."""
    rarity = _rarity(pool, count, context.truth)
    parts = [_factors(shard, rarity, context) for shard in pool.shards()]
    factors = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    if "content" in factors:
        blank, worth = factors["content"] ** 2 < 2 * _UNSEEN, np.prod(list(factors.values()), 0)
        if blank.any() and not blank.all():
            allowed = worth[~blank].sum() * _BLANK_SHARE / (1 - _BLANK_SHARE)
            factors["content"][blank] *= min(1, allowed / worth[blank].sum())
    return factors


def _rarity(pool: Pool, count: int, truth: Predictions | None) -> Floats:
    """(C,), and 1 for the pool's average instance: how few labels a class would have after a random batch."""

    def by_class(table: Predictions) -> Floats:
        return np.bincount(table.labels, evidence(table), table.num_classes).astype(np.float64)

    seen = np.sum([by_class(shard) for shard in pool.shards()], 0) + 1e-9
    shares = seen / seen.sum()
    if next(pool.shards()).is_classification:  # hard classes need more labels, so those so far are not evened out
        expected = (count + len(truth or ())) * shares.clip(max=_COMMON / len(shares))
    elif truth:
        known = by_class(truth)
        expected = known + count * known.sum() / len(truth) * shares
    else:
        expected = count * seen / len(pool)
    rarity = 1 / (_PRIOR + expected)
    return rarity / (rarity @ shares)


def _factors(table: Predictions, rarity: Floats, context: Context) -> dict[str, Floats]:
    if table.is_classification:
        return {"uncertainty": Margin().instance_scores(table, context), "rarity": rarity[table.labels]}
    weights = evidence(table)
    total = table.sum_per_image(weights) + _UNSEEN
    return {
        "uncertainty": (table.sum_per_image(weights * (1 - table.scores)) + _UNSEEN) / total,
        "rarity": (table.sum_per_image(weights * rarity[table.labels]) + _UNSEEN) / total,
        "content": np.sqrt(total),
    }
