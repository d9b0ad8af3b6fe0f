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
class Mapped:
    """A pool whose tables pass through `change` as they are read. That keeps their images."""

    pool: Pool
    change: Callable[[Predictions], Predictions]
    in_shards: bool = True  # or only when they are taken, for a column that is dear to compute

    def __len__(self) -> int:
        return len(self.pool)

    @property
    def image_ids(self) -> list[str | int]:
        return self.pool.image_ids

    def shards(self) -> Iterator[Predictions]:
        return map(self.change, self.pool.shards()) if self.in_shards else self.pool.shards()

    def take(self, rows: Ints) -> Predictions:
        return self.change(self.pool.take(rows))


def extended(pool: Pool, extend: Callable[[Predictions], None], in_shards: bool = True) -> Pool:
    """`extend` adds columns to a copy of each table."""

    def change(table: Predictions) -> Predictions:
        table = table.only([*table.image_columns, *table.instance_columns])
        extend(table)
        return table

    return Mapped(pool, change, in_shards)


def in_step(pool: Pool, like: Pool) -> Pool:
    """`pool` with the rows and the shards of `like`. A row that it lacks is `like`'s own."""
    if pool.image_ids == like.image_ids:
        return pool
    row_of = {name: row for row, name in enumerate(pool.image_ids)}

    def change(table: Predictions) -> Predictions:
        rows = np.array([row_of.get(name, -1) for name in table.image_ids], np.int64)
        found, lacking = np.flatnonzero(rows >= 0), np.flatnonzero(rows < 0)
        theirs = pool.take(rows[found])
        own = table.take(lacking).only([*theirs.image_columns, *theirs.instance_columns])
        return Predictions.concat([theirs, own]).take(np.argsort(np.concatenate([found, lacking])))

    return Mapped(like, change)


def with_pretrained(pool: Pool, embeddings: Pool) -> Pool:
    """The pool with the column `pretrained`. An image that has none gets zeros: it is gone, or cannot be decoded."""
    row_of = {name: row for row, name in enumerate(embeddings.image_ids)}

    def extend(table: Predictions) -> None:
        rows = np.array([row_of.get(name, -1) for name in table.image_ids], np.int64)
        found = embeddings.take(rows[rows >= 0])["pretrained"]
        table.image_columns["pretrained"] = vectors = np.zeros((len(rows), found.shape[1]), np.float32)
        vectors[rows >= 0] = found

    return extended(pool, extend)
