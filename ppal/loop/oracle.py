"""Who answers a query. Only an oracle holds the pool's labels."""

from collections.abc import Sequence
from typing import Protocol

from ppal.datasets import Dataset


class Oracle(Protocol):
    def label(self, names: Sequence[str]) -> Dataset:
        """The labels of these images, in this order."""


class HeldOutOracle:
    """Answers from labels that were known all along, as in a simulated experiment."""

    def __init__(self, hidden: Dataset) -> None:
        self._hidden = hidden

    def label(self, names: Sequence[str]) -> Dataset:
        return self._hidden.take(self._hidden.images.named(names))
