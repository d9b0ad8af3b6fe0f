"""Who answers a query at once. Only an oracle holds the pool's labels."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ppal.datasets import Dataset


class Oracle(Protocol):
    def label(self, names: Sequence[str]) -> Dataset:
        """The labels of these images, in this order. For an image that is left out, the answer is "unknown"."""


class HeldOutOracle:
    """Answers from labels that were known all along, as in a simulated experiment. Any other image is unknown."""

    def __init__(self, hidden: Dataset) -> None:
        self._hidden = hidden
        self._rows = {name: row for row, name in enumerate(hidden.images.names)}

    def label(self, names: Sequence[str]) -> Dataset:
        return self._hidden.take(np.array([self._rows[name] for name in names if name in self._rows], np.int64))
