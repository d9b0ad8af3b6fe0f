"""Picking from clusters in turn."""

import numpy as np
lazy import torch

from ppal.arrays import Array, Floats, Ints, starts
from ppal.neighbours import k_means
from ppal.strategies.kcenter import kmeans_seeds


def cluster(points: Floats, count: int, rng: np.random.Generator, device: str = "cpu") -> tuple[Floats, Ints]:
    """k-means from k-means++ seeds, on vectors of about unit length. There are no more centres than points."""
    on_device = torch.tensor(points, device=device)
    squares = on_device.square().sum(1)

    def squared(rows: Ints, columns: Ints | None) -> Floats:
        at, to = torch.from_numpy(rows), slice(None) if columns is None else torch.from_numpy(columns)
        products = torch.addmm(squares[to], on_device[at], on_device[to].T, alpha=-2)
        return products.add_(squares[at, None]).clamp_(min=0).cpu().numpy()

    seeds = kmeans_seeds(squared, len(points), int(rng.integers(len(points))), min(count, len(points)), rng)
    return k_means(points, seeds, device)


def turns(clusters: Ints, keys: Array) -> Ints:
    """Each point's place in its own cluster, from 0, by rising `keys`. Ties go by position."""
    order, places = np.lexsort((keys, clusters)), np.empty(len(clusters), np.int64)
    places[order] = np.arange(len(order)) - starts(np.bincount(clusters))[clusters[order]]
    return places


def repeats(rows: Array) -> Array:
    """(N,) whether each row is a copy of an earlier one."""
    first: dict[bytes, int] = {}
    return np.array([first.setdefault(row.tobytes(), index) != index for index, row in enumerate(rows)], bool)
