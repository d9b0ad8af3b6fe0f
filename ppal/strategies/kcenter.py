"""k-center-greedy, k-means++ seeding and k-medoids, on any distance."""

from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np

from ppal.arrays import Floats, Ints, in_groups, spans

Distances = Callable[[Ints, Ints | None], Floats]
"""Distances between two sets of points, (rows, columns). None stands for all points."""

_SHORTLIST = 128
_BLOCK_VALUES = 2**24  # distances asked for at once
_GROUP = 256  # points of small clusters whose distances are asked for together


def from_matrix(distance: Floats) -> Distances:
    return lambda rows, columns: distance[rows] if columns is None else distance[np.ix_(rows, columns)]


def in_blocks(rows: Ints, columns: int) -> list[Ints]:
    """`rows` in groups whose distances to so many columns take little memory."""
    return in_groups(rows, max(1, _BLOCK_VALUES // columns)) if len(rows) else []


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
            ranked = _largest(nearest, shuffled, min(_SHORTLIST + 1, len(nearest) - done))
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


def _largest(values: Floats, order: Ints, count: int) -> Ints:
    """The points with the `count` largest values, largest first and equals in `order`."""
    values = values[order]
    top = np.flatnonzero(values >= np.partition(values, -count)[-count])
    return order[top[np.argsort(-values[top], kind="stable")[:count]]]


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


def k_medoids(between: Distances, centres: Ints, steps: int, covered: Floats) -> tuple[Ints, Ints, Floats]:
    """Refine `centres` for at most `steps`. Returns them, each point's cluster, and its distance to that centre.

    `covered` is each point's distance to other centres, which stay fixed, or infinity. Their points are in cluster −1.
    A step looks only at the centres that moved and the clusters that changed.
    """
    clusters, gaps = np.full(len(covered), -1), covered.astype(np.float32)
    _claim(between, centres, np.arange(len(centres)), None, clusters, gaps)
    changed = np.arange(len(centres))
    for _ in range(steps):
        moved = _medoids(between, centres, clusters, changed)
        which, centres = np.flatnonzero(moved != centres), moved
        if not len(which):
            break
        before, earlier, left = clusters.copy(), gaps.copy(), np.isin(clusters, which)
        clusters[left], gaps[left] = -1, covered[left]
        _claim(between, centres, which, None, clusters, gaps)
        worse = np.flatnonzero(left & (gaps >= earlier))  # only these may now be nearest to a centre that stayed
        _claim(between, centres, np.setdiff1d(np.arange(len(centres)), which), worse, clusters, gaps)
        changed = np.union1d(before[before != clusters], clusters[before != clusters])
    return centres, clusters, gaps


def _claim(between: Distances, centres: Ints, which: Ints, points: Ints | None, clusters: Ints, gaps: Floats) -> None:
    """Give the centres `which` those of `points` that they are nearest to. The first of equals wins.

    A centre keeps its own cluster even beside a duplicate, so none is empty.
    """
    among = np.arange(len(gaps)) if points is None else points
    for block in in_blocks(which, len(among)) if len(among) else ():
        distance = between(centres[block], points)
        least = distance.min(0)
        near = np.flatnonzero(least <= gaps[among])
        at, least, winners = among[near], least[near], block[distance[:, near].argmin(0)]
        wins = (least < gaps[at]) | (winners < clusters[at])
        clusters[at[wins]], gaps[at[wins]] = winners[wins], least[wins]
    clusters[centres], gaps[centres] = np.arange(len(centres)), 0


def _medoids(between: Distances, centres: Ints, clusters: Ints, which: Ints) -> Ints:
    """`centres`, with those of the clusters `which` moved to the member of least summed distance."""
    moved = centres.copy()
    for group in _groups(clusters, which, least=3):
        points = np.concatenate(group)
        if len(group) > 1:
            costs = between(points, points).sum(1, np.float64, where=clusters[points, None] == clusters[points])
        else:
            blocks = in_blocks(points, len(points)) if len(points) ** 2 > _BLOCK_VALUES else [points]
            costs = np.concatenate([between(block, points).sum(1, np.float64) for block in blocks])
        for members, span in zip(group, spans(np.array([*map(len, group)])), strict=True):
            cluster, cost = clusters[members[0]], costs[span]
            if cost.min() < cost[members == centres[cluster]][0]:  # staying put on a tie rules out cycles
                moved[cluster] = members[cost.argmin()]
    return moved


def swap_within_clusters(between: Distances, centres: Ints, clusters: Ints, gaps: Floats) -> Ints:
    """Move each centre in turn to the member that lowers the sum of `gaps` most.

    Unlike a step of k-medoids, this counts the points that a member would win from other clusters.
    """
    centres, gaps, owner = centres.copy(), gaps.copy(), clusters.copy()
    for group in _groups(clusters, np.arange(len(centres)), least=2):
        rows = chain.from_iterable(between(block, None) for block in in_blocks(np.concatenate(group), len(gaps)))
        for members in group:
            cluster = clusters[members[0]]
            elsewhere, best, least = np.where(owner == cluster, np.inf, gaps), gaps, gaps.sum()
            for member, row in zip(members, rows, strict=False):
                trial = np.minimum(row, elsewhere)
                if (cost := trial.sum()) < least:
                    centres[cluster], best, least = member, trial, cost
            owner[best < gaps], gaps = cluster, best
    return centres


def _groups(clusters: Ints, which: Ints, least: int) -> Iterator[list[Ints]]:
    """The members of each cluster of `which` that has `least`, in lists of about `_GROUP` points or of one cluster."""
    order = np.argsort(clusters, kind="stable")
    members = spans(np.bincount(clusters + 1))[1:]
    group: list[Ints] = []
    size = 0
    for points in (order[members[cluster]] for cluster in which[which >= 0].tolist()):
        if len(points) >= least:
            if group and size + len(points) > _GROUP:
                yield group
                group, size = [], 0
            group.append(points)
            size += len(points)
    if group:
        yield group
