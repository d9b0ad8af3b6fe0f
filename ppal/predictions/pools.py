"""Pools seen with other rows or more columns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ppal.arrays import Ints
from ppal.datasets import Dataset
from ppal.predictions.shards import Pool
from ppal.predictions.table import Predictions


def rows_of(pool: Pool, names: Sequence[str]) -> Ints:
    """The pool's row for each name, and -1 where it has none. Of an image that was predicted twice, the later."""
    rows = {name: row for row, name in enumerate(pool.image_ids)}
    return np.array([rows.get(name, -1) for name in names], np.int64)


def on_images(pool: Pool, names: Sequence[str]) -> Predictions:
    """The table of those of `names` that the pool has, in that order."""
    rows = rows_of(pool, names)
    return pool.take(rows[rows >= 0])


def aligned(pool: Pool, truth: Dataset) -> tuple[Predictions, Dataset]:
    """Predictions and labels of the images that have both, in one order."""
    rows = rows_of(pool, truth.images.names)
    return pool.take(rows[rows >= 0]), truth.take(np.flatnonzero(rows >= 0))


@dataclass(frozen=True)
class Extended:
    """A pool whose tables pass through `extend` as they are read, which adds columns to a copy of each.

    A column that is dear to compute can be kept from `shards`, for a reader that only `take`s it.
    """

    pool: Pool
    extend: Callable[[Predictions], None]
    in_shards: bool = True

    def __len__(self) -> int:
        return len(self.pool)

    @property
    def image_ids(self) -> list[str | int]:
        return self.pool.image_ids

    def shards(self) -> Iterator[Predictions]:
        return map(self._extended, self.pool.shards()) if self.in_shards else self.pool.shards()

    def take(self, rows: Ints) -> Predictions:
        return self._extended(self.pool.take(rows))

    def _extended(self, table: Predictions) -> Predictions:
        table = table.only([*table.image_columns, *table.instance_columns])
        self.extend(table)
        return table


def with_pretrained(pool: Pool, embeddings: Pool) -> Pool:
    """The pool with the column `pretrained`. An image that has none gets zeros: it is gone, or cannot be decoded."""
    row_of = {name: row for row, name in enumerate(embeddings.image_ids)}

    def extend(table: Predictions) -> None:
        rows = np.array([row_of.get(name, -1) for name in table.image_ids], np.int64)
        found = embeddings.take(rows[rows >= 0])["pretrained"]
        table.image_columns["pretrained"] = vectors = np.zeros((len(rows), found.shape[1]), np.float32)
        vectors[rows >= 0] = found

    return Extended(pool, extend)
