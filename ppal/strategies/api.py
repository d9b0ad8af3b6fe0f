"""`ppal.select` on a table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ppal.errors import PpalError, some
from ppal.predictions import Predictions, compare
from ppal.predictions.checks import checked, checked_count
from ppal.strategies.base import Context
from ppal.strategies.chain import Selection, Strategy
from ppal.strategies.registry import create


def select(
    pool: Predictions,
    budget: int,
    strategy: str | Strategy = "auto",
    seed: int = 0,
    *,
    class_difficulty: ArrayLike | None = None,
    labelled: Predictions | None = None,
    truth: Predictions | None = None,
    previous: Predictions | None = None,
    members: Sequence[Predictions] = (),
    costs: ArrayLike | None = None,
    options: Mapping[str, Any] | None = None,
    device: str = "cpu",
) -> Selection:
    """Pick min(budget, N) distinct images of `pool`. `ppal.select` describes the arguments."""
    if not isinstance(pool, Predictions):
        raise PpalError(f"pool must be a ppal.Predictions or a folder of images, not {type(pool).__name__}")
    for name, table in [
        ("labelled", labelled),
        ("truth", truth),
        ("previous", previous),
        *(("members", m) for m in members),
    ]:
        if table is not None and not (isinstance(table, Predictions) and table.num_classes == pool.num_classes):
            raise PpalError(f"{name} must be a ppal.Predictions with the pool's {pool.num_classes} classes")
    if class_difficulty is not None:
        class_difficulty = checked("class_difficulty", class_difficulty, np.float64, (pool.num_classes,), (0, 1))
    if costs is not None:
        costs = checked("costs", costs, np.float64, (len(pool),))
        if (costs <= 0).any():
            raise PpalError("costs must be positive")
    if not isinstance(strategy, Strategy):
        strategy = create(str(strategy), options, _task_of(pool))
    elif options:
        raise PpalError("options go with a strategy's name; a Strategy object carries its own")
    rng = np.random.default_rng(checked_count("seed", seed))
    context = Context(rng, class_difficulty, labelled, labelled if truth is None else truth, device)
    tables = []
    for stage in strategy.stages.values():
        others = members if stage.needs.versus == "committee" else [] if previous is None else [previous]
        if stage.needs.versus == "committee" and not others and "member_probs" not in pool:
            raise PpalError(f"{stage.name} needs a committee: pass members=, or a pool with the column 'member_probs'")
        tables.append(
            compare([pool, *(_on_images_of(pool, other) for other in others)])
            if stage.needs.versus and others
            else pool
        )
    return strategy.select(tables[0], checked_count("budget", budget), context, costs, selector_pool=tables[-1])


def _task_of(pool: Predictions) -> str:
    if any(name.startswith("pixel_") for name in pool.image_columns):
        return "segmentation"
    return "classification" if pool.is_classification else "detection"


def _on_images_of(pool: Predictions, other: Predictions) -> Predictions:
    """`other` in the pool's order. It may hold more images, as the last round's pool does."""
    rows = {image: row for row, image in enumerate(other.image_ids)}
    if absent := [image for image in pool.image_ids if image not in rows]:
        raise PpalError(f"the predictions to compare with lack the images {some(absent)}")
    return other.take(np.array([rows[image] for image in pool.image_ids], np.int64))
