"""Nearest neighbours and k-means, in blocks on a torch device. No N×N array is made."""

import numpy as np
from scipy.sparse import csr_array
lazy import torch

from ppal.arrays import Floats, Ints

_BLOCK_VALUES = 2**23


def nearest(
    queries: Floats, points: Floats, k: int = 1, device: str = "cpu", beyond: float | None = None
) -> tuple[Floats, Ints]:
    """Each query's k nearest points, nearest first: squared distances and rows, both (Q, k). Vectors are float32.

    With `beyond`, points within that squared distance count as infinitely far.
    """
    known = torch.tensor(points, device=device)
    squares = known.square().sum(1)
    distances, rows = np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int64)
    step = max(1, _BLOCK_VALUES // len(points))
    for start in range(0, len(queries), step):
        block = torch.tensor(queries[start : start + step], device=device)
        squared = torch.addmm(squares, block, known.T, alpha=-2).add_(block.square().sum(1, keepdim=True)).clamp_(min=0)
        if beyond is not None:
            squared.masked_fill_(squared <= beyond, torch.inf)
        best = squared.min(1, keepdim=True) if k == 1 else squared.topk(k, largest=False)
        distances[start : start + step], rows[start : start + step] = (part.cpu().numpy() for part in best)
    return distances, rows


def k_means(points: Floats, seeds: Ints, device: str = "cpu", steps: int = 25) -> tuple[Floats, Ints]:
    """Lloyd's algorithm from the points at `seeds`: the centres, and each point's cluster. One may end up empty."""
    centres, everyone = points[seeds], np.arange(len(points))
    clusters = nearest(points, centres, device=device)[1][:, 0]
    for _ in range(steps):
        sizes = np.bincount(clusters, minlength=len(centres))
        shares = (1 / sizes[clusters]).astype(np.float32)
        means = csr_array((shares, (clusters, everyone)), shape=(len(centres), len(points))) @ points
        centres = np.where(sizes[:, None] > 0, means, centres)
        before, clusters = clusters, nearest(points, centres, device=device)[1][:, 0]
        if np.array_equal(before, clusters):
            break
    return centres, clusters
