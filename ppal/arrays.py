"""Array types, and index arithmetic for ragged tables: `counts[i]` consecutive instances belong to row i."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]


def starts(counts: Ints) -> Ints:
    """The index of each row's first instance."""
    return np.cumsum(counts) - counts


def owners(counts: Ints) -> Ints:
    """The row of each instance."""
    return np.repeat(np.arange(len(counts)), counts)


def ranges(firsts: Ints, lengths: Ints) -> Ints:
    """The `lengths[i]` integers from `firsts[i]` on, range after range."""
    return np.repeat(firsts - starts(lengths), lengths) + np.arange(lengths.sum())


def instances_of(counts: Ints, rows: Ints) -> Ints:
    """The indices of the instances of `rows`, row after row."""
    return ranges(starts(counts)[rows], counts[rows])


def spans(counts: Ints) -> list[slice]:
    """Each row's instances, as a slice."""
    return [slice(start, start + count) for start, count in zip(starts(counts).tolist(), counts.tolist(), strict=True)]


def in_groups(rows: Ints, size: int) -> list[Ints]:
    """`rows` cut into consecutive groups of `size`; the last may be shorter."""
    return np.split(rows, range(size, len(rows), size))
