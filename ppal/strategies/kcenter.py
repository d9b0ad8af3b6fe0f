"""k-center-greedy, k-means++ seeding and k-medoids, on any distance."""

from collections.abc import Callable

import numpy as np

from ppal.arrays import Floats, Ints, spans

Distances = Callable[[Ints, Ints | None], Floats]
"""Distances between two sets of points, (rows, columns). None stands for all points."""

_SHORTLIST = 128


def farthest_first(between: Distances, nearest: Floats, count: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """k-center-greedy: `count` times, take the point that is farthest from every centre so far.

    `nearest` is each point's distance to the centres that exist already, or infinity with none: the first pick is then
    random. Returns the picks and each one's distance when it was picked.

    Distances to the centres only ever fall. So while the best of the farthest few points is no nearer than the first
    point left out, it is the best of all, and a run of picks costs one pass over the points, not one each.
    """
    nearest = nearest.astype(np.float32)
    picks: list[int] = []
    gaps: list[float] = []
    shuffled = rng.spawn(1)[0].permutation(len(nearest))  # ties fall by seed: a pool's order may follow its classes
    while len(picks) < count:
        done = len(picks)
        if np.isposinf(nearest).all():
            picks.append(int(rng.integers(len(nearest))))
            gaps.append(np.inf)
        else:
            ranked = shuffled[np.argsort(-nearest[shuffled], kind="stable")][: len(nearest) - done]
            shortlist = ranked[:_SHORTLIST]
            bound = nearest[ranked[_SHORTLIST]] if len(ranked) > _SHORTLIST else np.finfo(np.float32).min
            within, local = between(shortlist, shortlist), nearest[shortlist]
            while len(picks) < count and local[best := local.argmax()] >= bound:
                picks.append(int(shortlist[best]))
                gaps.append(float(local[best]))
                np.minimum(local, within[best], out=local)
                local[best] = -np.inf
        new = np.array(picks[done:])
        np.minimum(nearest, between(new, None).min(0), out=nearest)
        nearest[new] = -np.inf
    return np.array(picks), np.array(gaps)


def kmeans_seeds(squared: Distances, size: int, first: int, count: int, rng: np.random.Generator) -> Ints:
    """k-means++ seeding from `first`: each pick is drawn in proportion to its squared distance from those before it.

    A batch is proposed from the distances as they stand, and each proposal is kept with the probability new distance /
    old distance. That rejection step makes the draws exact, with one pass over the points a batch.
    """
    nearest = np.full(size, np.inf)
    picks, done = [first], 0
    while len(picks) < count:
        np.minimum(nearest, squared(np.array(picks[done:]), None).min(0), out=nearest)
        nearest[picks], done = 0, len(picks)
        if not nearest.any():  # only duplicates are left
            return np.concatenate([picks, rng.permutation(np.setdiff1d(np.arange(size), picks))[: count - done]])
        proposed = rng.choice(size, _SHORTLIST, p=nearest / nearest.sum())
        within, local = squared(proposed, proposed), nearest[proposed]
        for at, bar in enumerate(local * rng.random(_SHORTLIST)):
            if local[at] > bar and len(picks) < count:
                picks.append(int(proposed[at]))
                local = np.where(proposed == proposed[at], 0, np.minimum(local, within[at]))
    return np.array(picks)


def k_medoids(distance: Floats, centres: Ints, steps: int) -> tuple[Ints, Ints]:
    """Refine `centres` on a symmetric (N, N) distance, for at most `steps`. Returns them, and each point's cluster."""
    clusters = _assign(distance, centres)
    for _ in range(steps):
        order = np.argsort(clusters, kind="stable")
        moved = centres.copy()
        for cluster, span in enumerate(spans(np.bincount(clusters))):
            members = order[span]
            if len(members) > 2:
                cost = distance[np.ix_(members, members)].sum(1, dtype=np.float64)
                if cost.min() < cost[members == centres[cluster]][0]:  # staying put on a tie rules out cycles
                    moved[cluster] = members[cost.argmin()]
        if np.array_equal(moved, centres):
            break
        centres, clusters = moved, _assign(distance, moved)
    return centres, clusters


def _assign(distance: Floats, centres: Ints) -> Ints:
    """The nearest centre of each point. A centre keeps its own cluster even beside a duplicate, so none is empty."""
    blocks = np.array_split(distance, len(distance) // 1024 + 1)
    clusters = np.concatenate([block.take(centres, axis=1).argmin(1) for block in blocks])
    clusters[centres] = np.arange(len(centres))
    return clusters
