"""The oracle of an experiment. Only it holds the pool's labels."""

from collections.abc import Sequence

import numpy as np

from ppal.datasets import Dataset
from ppal.loop.budget import Budget
from ppal.loop.queries import Query
from ppal.loop.round import Round
from ppal.strategies import Selection


class HeldOutOracle:
    """Answers from labels that were known all along. For any other image, the answer is "unknown"."""

    def __init__(self, hidden: Dataset) -> None:
        self._hidden = hidden
        self._rows = {name: row for row, name in enumerate(hidden.images.names)}

    def label(self, names: Sequence[str | int]) -> Dataset:
        return self._hidden.take(
            np.array([self._rows[name] for name in map(str, names) if name in self._rows], np.int64)
        )

    def has_answered(self, round: Round) -> bool:
        return round.session.ranks.lead(lambda: bool(round.session.ledger.results()["rounds"][round.number]["picked"]))

    def choose(self, query: Query, budget: Budget) -> Selection:
        return query.spend(budget, self.label)

    def ask(self, round: Round, picks: Selection) -> None:
        ledger = round.session.ledger
        round.session.ranks.lead(lambda: ledger.record_query(round.number + 1, picks, self.label(picks.image_ids)))
