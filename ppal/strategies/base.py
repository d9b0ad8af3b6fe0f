"""The two halves of a strategy, and what they are given."""

from abc import ABC, abstractmethod
from collections.abc import Set
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ppal.arrays import Array, Floats, Ints
from ppal.errors import PpalError, unknown
from ppal.predictions import Pool, Predictions

_RIVALS = ("committee", "previous", "snapshot")


@dataclass(frozen=True)
class Needs:
    """What the round must supply. It computes nothing else, and refuses before training what the model cannot give.

    Attributes:
        columns: the columns to predict, such as `probs`, `boxes`, `features`, `embedding`, `pyramid`, `overlaps` and
            `pretrained`. `softmax` asks for `probs` only from a head that is a softmax. Any column brings `labels` and
            `scores` with it; with none, no pass over the pool is made.
        difficulty: `Context.class_difficulty`.
        labelled: `Context.labelled`, with the same columns.
        versus: other models to compare the round's with: a `committee`, the `previous` round's, or a `snapshot` of its
            own training. Where they exist, the table is that of `ppal.predictions.compare`.
        members: how many models a committee has in all.
        addons: training add-ons, by name.
        optional: further columns to predict where the model has them. The stage must work without.

    Example:
        >>> import ppal
        >>> ppal.Needs(columns={"features"}, labelled=True).columns
        frozenset({'features'})
    """

    columns: Set[str] = frozenset({"labels", "scores"})
    difficulty: bool = False
    labelled: bool = False
    versus: Literal["committee", "previous", "snapshot"] | None = None
    members: int = 1
    addons: Set[str] = frozenset()
    optional: Set[str] = frozenset()

    def __post_init__(self) -> None:
        if self.versus is not None and self.versus not in _RIVALS:
            raise unknown("Needs.versus", str(self.versus), _RIVALS)
        for name in ("columns", "addons", "optional"):
            if isinstance(names := getattr(self, name), str):
                raise PpalError(f"Needs.{name} must be a set of names, such as {{{names!r}}}")
            object.__setattr__(self, name, frozenset(names))


@dataclass(frozen=True)
class Context:
    """All that a strategy may know beside the pool's predictions.

    Attributes:
        rng: the only source of randomness to use.
        class_difficulty: (C,) in [0, 1].
        labelled: the model's predictions on the labelled images, and after them on any that are out for labelling.
        truth: the labels of the labelled images, with scores of 1.
        device: where to run large products.
        costs: for a selector, what each of its candidates costs. None if the budget is in images.

    Example:
        >>> import ppal
        >>> pool = ppal.Predictions(["a", "b", "c"], [1, 2, 0], [0, 0, 1], [0.9, 0.5, 0.6], num_classes=2)
        >>> import numpy as np
        >>> class AtRandom(ppal.Scorer):
        ...     def score(self, shard, context):
        ...         return context.rng.random(len(shard))
        >>> AtRandom().score(pool, ppal.Context(np.random.default_rng(0))).shape
        (3,)
    """

    rng: np.random.Generator
    class_difficulty: Floats | None = None
    labelled: Predictions | None = None
    truth: Predictions | None = None
    device: str = "cpu"
    costs: Floats | None = None


@dataclass(frozen=True)
class Picks:
    """What a `Selector` returns.

    Attributes:
        rows: distinct rows of the candidates, in the order picked.
        scores: named values that explain them, one a row.

    Example:
        >>> import numpy as np, ppal
        >>> ppal.Picks(np.array([2, 0]), {"distance": np.array([0.9, 0.4])}).rows.tolist()
        [2, 0]
    """

    rows: Ints
    scores: dict[str, Array] = field(default_factory=dict)


class Stage:
    """A scorer or a selector. Its constructor's arguments are its options."""

    name = "score"
    needs = Needs()


class Scorer(Stage, ABC):
    """Gives each image a number, one shard at a time. The highest is picked first.

    Write `score`, and name in the class attribute `needs` what it reads. The constructor's arguments are its options.

    Example:
        >>> import ppal
        >>> pool = ppal.Predictions(["a", "b", "c"], [1, 2, 0], [0, 0, 1], [0.9, 0.5, 0.6], num_classes=2)
        >>> class Crowded(ppal.Scorer):
        ...     def score(self, shard, context):
        ...         return shard.counts
        >>> ppal.select(pool, 2, ppal.Strategy(Crowded())).image_ids
        ['b', 'a']
    """

    def prepare(self, pool: Pool, context: Context) -> None:
        """Gather statistics of the whole pool before scoring, if any are needed.

        Args:
            pool: all the images; `pool.shards()` yields their tables.
            context: what else the strategy may know.
        """

    @abstractmethod
    def score(self, shard: Predictions, context: Context) -> Floats:
        """One finite score for each image of the shard.

        Args:
            shard: some of the pool's images, with the columns of `needs`.
            context: what else the strategy may know.
        """


class Selector(Stage, ABC):
    """Picks a batch from candidates that it sees all at once.

    Write `select`, and name in the class attribute `needs` what it reads. The constructor's arguments are its options.

    Example:
        >>> import ppal
        >>> pool = ppal.Predictions(["a", "b", "c"], [1, 2, 0], [0, 0, 1], [0.9, 0.5, 0.6], num_classes=2)
        >>> class Emptiest(ppal.Selector):
        ...     def select(self, candidates, count, context):
        ...         return ppal.Picks(candidates.counts.argsort()[:count])
        >>> ppal.select(pool, 2, ppal.Strategy(selector=Emptiest())).image_ids
        ['c', 'a']
    """

    max_candidates: float = float("inf")

    @abstractmethod
    def select(self, candidates: Predictions, count: int, context: Context) -> Picks:
        """Exactly `count` distinct rows, for 1 <= count <= len(candidates).

        Args:
            candidates: the pool, or a scorer's shortlist, with the columns of `needs`.
            count: how many to pick.
            context: what else the strategy may know.
        """

    def select_among(self, pool: Pool, rows: Ints, count: int, context: Context) -> Picks:
        """The same, where the candidates are the pool's images at `rows`.

        Args:
            pool: all the images. Override this method to read them shard by shard.
            rows: the candidates.
            count: how many to pick.
            context: what else the strategy may know.
        """
        return self.select(pool.take(rows), count, context)


class PoolSelector(Selector):
    """A selector that reads the pool shard by shard, and whose picks come best first: any first few are a batch."""

    def select(self, candidates: Predictions, count: int, context: Context) -> Picks:
        return self.select_among(candidates, np.arange(len(candidates)), count, context)

    @abstractmethod
    def select_among(self, pool: Pool, rows: Ints, count: int, context: Context) -> Picks: ...
