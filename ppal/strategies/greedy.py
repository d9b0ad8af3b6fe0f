"""Greedy weighted coverage, on any similarity."""

from collections.abc import Callable

import numpy as np
lazy from torch import Tensor

from ppal.arrays import Floats, Ints

_SHORTLIST = 128


def greedy_coverage(
    similarity: Callable[[Ints], Tensor], size: int, weights: Tensor, covered: Tensor, count: int
) -> tuple[Ints, Floats]:
    """`count` times, take the candidate x with the largest gain, Σ_y weights[y]·max(0, similarity(x, y) − covered[y]).

    `covered` then rises to x's similarity, wherever that is higher. Returns the picks and their gains.

    Args:
        similarity: from R rows of the `size` candidates to a new (R, T) tensor, against the T targets.
        weights: (T,), none negative.
        covered: (T,) each target's similarity to what is labelled already.

    Gains only ever fall, so an old gain is a bound. The candidates with the highest bounds are measured again, and the
    best of them is the best of all for as long as it reaches the highest bound outside. Ties go by position.
    """
    bounds = np.full(size, np.inf)
    picks: list[int] = []
    gains: list[float] = []
    while len(picks) < count:
        ranked = np.argsort(-bounds, kind="stable")[: size - len(picks)]
        shortlist, bar = ranked[:_SHORTLIST], bounds[ranked[_SHORTLIST:]].max(initial=0)
        excess = similarity(shortlist).sub_(covered).clamp_(min=0)
        fresh, taken = (excess @ weights).cpu().numpy(), np.zeros(len(shortlist), bool)
        while len(picks) < count and fresh[best := int(fresh.argmax())] >= bar:
            picks.append(int(shortlist[best]))
            gains.append(float(fresh[best]))
            rise, taken[best] = excess[best].clone(), True
            covered = covered + rise
            fresh = np.where(taken, -np.inf, (excess.sub_(rise).clamp_(min=0) @ weights).cpu().numpy())
        bounds[shortlist] = fresh
    return np.array(picks, np.int64), np.array(gains)


def priority_sample(weights: Floats, size: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """At most `size` rows in random order, heavy ones first, with weights under which any sum stays unbiased.

    This is priority sampling (Duffield, Lund and Thorup, 2007). Weights are positive.
    """
    priorities = weights / (1 - rng.random(len(weights)))
    order = np.argsort(-priorities)
    return order[:size], np.maximum(weights[order[:size]], priorities[order[size:]].max(initial=0))
