"""A strategy: a scorer, a selector, or a scorer that shortlists for a selector."""

from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from ppal.arrays import Array, Floats, Ints
from ppal.errors import PpalError
from ppal.predictions import Pool
from ppal.predictions.checks import checked
from ppal.strategies.base import Context, PoolSelector, Scorer, Selector


@dataclass(frozen=True)
class Selection:
    """The picked images, and the values that explain them.

    Attributes:
        image_ids: in the order picked.
        scores: named values, one an image. A scorer gives its own name and `rank`, the image's place in the pool by
            that score. Each selector's description lists what it adds. A budget in boxes adds `expected_boxes`.

    Example:
        >>> import ppal
        >>> pool = ppal.Predictions(["a", "b", "c"], [1, 2, 0], [0, 0, 1], [0.9, 0.5, 0.6], num_classes=2)
        >>> picked = ppal.select(pool, 2, "entropy")
        >>> picked.image_ids, sorted(picked.scores)
        (['b', 'a'], ['entropy', 'rank'])
    """

    image_ids: list[str | int]
    scores: dict[str, Array]

    def __len__(self) -> int:
        return len(self.image_ids)


@dataclass(frozen=True)
class Strategy:
    """A scorer, a selector, or both, for `ppal.select` on a table. A registered one can be given by name instead.

    Attributes:
        scorer: ranks the pool.
        selector: picks the batch from the candidates.
        expansion: with both stages, the scorer's best `expansion` × budget images are the candidates.

    Example:
        >>> import ppal
        >>> pool = ppal.Predictions(["a", "b", "c"], [1, 2, 0], [0, 0, 1], [0.9, 0.5, 0.6], num_classes=2)
        >>> class Doubt(ppal.Scorer):
        ...     def score(self, shard, context):
        ...         return shard.sum_per_image(1 - shard.scores)
        >>> ppal.select(pool, 1, ppal.Strategy(scorer=Doubt())).image_ids
        ['b']
    """

    scorer: Scorer | None = None
    selector: Selector | None = None
    expansion: float = 4

    def __post_init__(self) -> None:
        if self.scorer is None and self.selector is None:
            raise PpalError("a strategy needs a scorer or a selector")
        if not (isinstance(self.expansion, Real) and 1 <= self.expansion < np.inf):
            raise PpalError(f"expansion must be a number of at least 1, not {self.expansion!r}")

    @property
    def stages(self) -> dict[str, Scorer | Selector]:
        """The stages that are present, under `scorer` and `selector`."""
        stages = {"scorer": self.scorer, "selector": self.selector}
        return {role: stage for role, stage in stages.items() if stage is not None}

    def check_size(self, pool_size: int, budget: float) -> None:
        """Refuse a selection among more candidates than the selector can hold.

        Args:
            pool_size: how many images may be picked.
            budget: how many are to be.
        """
        candidates = int(min(pool_size, self.expansion * budget)) if self.scorer else pool_size
        if self.selector and candidates > self.selector.max_candidates:
            name = self.selector.name
            remedy = "lower the budget or the expansion" if self.scorer else f"put a scorer first, as in random+{name}"
            raise PpalError(
                f"{name} compares at most {self.selector.max_candidates:,} candidates, not {candidates:,}; {remedy}"
            )

    def select(
        self,
        pool: Pool,
        budget: int,
        context: Context,
        costs: Floats | None = None,
        among: Ints | None = None,
        selector_pool: Pool | None = None,
    ) -> Selection:
        """Spend `budget` on images of `pool`.

        Args:
            pool: the predictions, in memory or in shards.
            budget: how many images, or an amount in the unit of `costs`.
            context: what else the strategy may know.
            costs: (N,) what each image costs, by default 1. The picks never cost more than the budget in all.
            among: the rows that may be picked, by default all.
            selector_pool: the same images with the selector's columns, where `pool` has only the scorer's.
        """
        priced = costs is not None
        costs = np.ones(len(pool)) if costs is None else costs
        rows = np.arange(len(pool)) if among is None else among
        rows = rows[costs[rows] <= budget]
        if not len(rows):
            return Selection([], {})
        scores: dict[str, Array] = {}
        if self.scorer:
            values = _score(self.scorer, pool, context)
            rows = context.rng.permutation(rows)  # ties fall by seed, not by position
            allowed = budget * (self.expansion if self.selector else 1)
            if not priced and allowed < len(rows):  # only the best need sorting
                drawn = values[rows]
                rows = rows[drawn >= np.partition(drawn, -int(allowed))[-int(allowed)]]
            rows = rows[np.argsort(-values[rows], kind="stable")]
            rows = rows[: _affordable(costs[rows], allowed)]
            scores = {self.scorer.name: values[rows], "rank": np.arange(1, len(rows) + 1)}
        if self.selector:
            self.check_size(len(rows), len(rows))
            count = min(len(rows), int(budget / costs[rows].mean()))
            if priced and isinstance(self.selector, PoolSelector):  # it may favour cheap images
                ample = int(2 * budget * np.mean(1 / costs[rows]))
                count = max(count, min(ample, _affordable(np.sort(costs[rows]), budget)))
            context = replace(context, costs=costs[rows] if priced else None)
            picks = self.selector.select_among(selector_pool or pool, rows, count, context)
            chosen = checked(f"the rows of {self.selector.name}", picks.rows, np.int64, (count,), (0, len(rows) - 1))
            if len(np.unique(chosen)) < count:
                raise PpalError(f"{self.selector.name} picked an image twice")
            rows = rows[chosen]
            scores = {name: column[chosen] for name, column in scores.items()}
            scores |= {name: checked(name, column, None, (count,)) for name, column in picks.scores.items()}
        kept = _affordable(costs[rows], budget)
        return Selection(
            [pool.image_ids[row] for row in rows[:kept].tolist()],
            {name: column[:kept] for name, column in scores.items()},
        )


def _score(scorer: Scorer, pool: Pool, context: Context) -> Floats:
    scorer.prepare(pool, context)
    name = f"the {scorer.name} score"
    return np.concatenate([checked(name, scorer.score(s, context), np.float64, (len(s),)) for s in pool.shards()])


def _affordable(costs: Floats, budget: float) -> int:
    """How many of `costs`, from the first, fit in the budget."""
    return int(np.searchsorted(np.cumsum(costs), budget, side="right"))
