"""`ppal.select`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ppal.errors import PpalError
from ppal.predictions import Predictions
from ppal.predictions.checks import checked, checked_count
from ppal.strategies.base import Context
from ppal.strategies.chain import Selection, Strategy
from ppal.strategies.registry import create


def select(
    pool: Predictions,
    budget: int,
    strategy: str | Strategy = "ppal",
    seed: int = 0,
    *,
    class_difficulty: ArrayLike | None = None,
    labelled: Predictions | None = None,
    truth: Predictions | None = None,
    costs: ArrayLike | None = None,
    options: Mapping[str, Any] | None = None,
    device: str = "cpu",
) -> Selection:
    """Pick min(budget, N) distinct images of `pool`.

    Args:
        strategy: a name from `ppal strategies`, `scorer+selector`, or a `Strategy`.
        class_difficulty: (C,) in [0, 1]. Without it, DCUS weighs all classes alike.
        labelled: predictions on the images that are labelled already; `coreset` keeps away from them.
        truth: those images' labels, for `d-freq`. By default, `labelled`.
        costs: (N,) positive costs, such as expected boxes. The budget is then in their unit, and is never exceeded.
        options: for a strategy given by name, such as `{"expansion": 3, "ccms": {"steps": 0}}`.
        device: the torch device for large products.
    """
    if not isinstance(pool, Predictions):
        raise PpalError(f"pool must be a ppal.Predictions, not {type(pool).__name__}")
    for name, table in {"labelled": labelled, "truth": truth}.items():
        if table is not None and not (isinstance(table, Predictions) and table.num_classes == pool.num_classes):
            raise PpalError(f"{name} must be a ppal.Predictions with the pool's {pool.num_classes} classes")
    if class_difficulty is not None:
        class_difficulty = checked("class_difficulty", class_difficulty, np.float64, (pool.num_classes,), (0, 1))
    if costs is not None:
        costs = checked("costs", costs, np.float64, (len(pool),))
        if (costs <= 0).any():
            raise PpalError("costs must be positive")
    if not isinstance(strategy, Strategy):
        strategy = create(str(strategy), options)
    elif options:
        raise PpalError("options go with a strategy's name; a Strategy object carries its own")
    rng = np.random.default_rng(checked_count("seed", seed))
    context = Context(rng, class_difficulty, labelled, labelled if truth is None else truth, device)
    return strategy.select(pool, checked_count("budget", budget), context, costs)
