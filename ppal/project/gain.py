"""What a round's new labels gained. The held-out set grows, so the last two models are both scored on today's."""

from typing import Any

import numpy as np
from scipy import stats

from ppal.datasets import Dataset
from ppal.learners import Trainer
from ppal.predictions import Pool
from ppal.predictions.pools import aligned

_GROUPS = 5


def measure_gain(trainer: Trainer, before: Pool, after: Pool, held: Dataset) -> dict[str, Any] | None:
    """Both scores, and the half-width of a 95% interval of their difference, by a jackknife over five groups."""
    metric = trainer.metric_names[0]

    def scores(truth: Dataset) -> list[float]:
        return [trainer.evaluate(*aligned(pool, truth)).metrics.get(metric, 0.0) for pool in (before, after)]

    if len(held) < _GROUPS:
        return None
    groups = np.random.default_rng(0).permutation(len(held)) % _GROUPS
    changes = [np.diff(scores(held.take(np.flatnonzero(groups != group))))[0] for group in range(_GROUPS)]
    margin = float(stats.t.ppf(0.975, _GROUPS - 1) * np.sqrt((_GROUPS - 1) * np.var(changes)))
    was, now = scores(held)
    return {"metric": metric, "before": was, "after": now, "margin": margin, "images": len(held)}
