"""`fill-gaps`: cover the part of the pool that is worth labelling and that no labelled image is like."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
lazy import torch

from ppal.arrays import Floats, Ints, in_groups
from ppal.errors import PpalError
from ppal.neighbours import nearest
from ppal.predictions import Pool, Predictions
from ppal.predictions.checks import checked_count
from ppal.strategies.base import Context, Needs, Picks, PoolSelector
from ppal.strategies.greedy import greedy_coverage, priority_sample
from ppal.strategies.registry import register
from ppal.strategies.vectors import pooled_features, unit
from ppal.strategies.worth import Worth, evidence, limit_blanks

_PER_LABEL = 20  # sampled images for each one that is labelled or to be picked
_READ = 8192  # images whose instances are in memory at once
_SCENE_SHARE = 0.7  # of the squared length of an image's vector; the rest is its objects'


@register("fill-gaps")
@dataclass
class FillGaps(PoolSelector):
    """Images that stand for many others that are doubtful, hold rare classes and are unlike any labelled one.

    It avoids both outliers, which stand for nothing, and near copies of what is labelled or picked. It needs one model,
    no class probabilities from a detector, and no download. On detection it favours crowded images.

    **Worth** is the product of three factors, which explain each pick beside its `coverage_gain`, the share of all
    worth that it newly covers. A detection with score s counts s², so that a flood of weak boxes decides little.

    - `uncertainty`: the weighted mean of 1 − s; for a classifier, 1 − (p₁ − p₂).
    - `rarity`: the weighted mean of 1 / (5 + n), scaled to 1 for the pool's average instance. n is the class's labelled
      instances, plus those that a random batch would bring.
    - `content`, for a detector: √(0.01 + Σ s²). More objects are worth more, but cost more.

    Each image also counts 0.01 of a fully uncertain box of average rarity, for what the model may have missed. Images
    with Σ s² below 0.01 hold at most a quarter of all worth. Under a budget in boxes, worth is divided by the expected
    boxes.

    **An image's vector** is made of views, each centred on the pool and scaled. For a detector, `embedding` has 70% of
    the squared length, and the weighted mean of `features` has 30%; a table with one of them uses it alone. For a
    classifier it is the level of `pyramid` before the last, which under `--frozen` is the backbone's embedding.

    **Picks.** With k(x, y) = exp(−‖x − y‖²), and m(y) the largest k to any image that is labelled, out for labelling or
    picked, each step takes the x with the largest Σ_y worth(y)·max(0, k(x, y) − m(y)). That is the greedy step of
    `herding`; the worth and the vectors are ppal's own.

    **Large pools.** Worth is computed shard by shard. Vectors are read only for a sample, drawn in proportion to worth:
    20 images for each one labelled or to be picked, and at least `cell`. The sample is halved along its main axis into
    cells, each is covered on its own, and the highest gains win. Time and memory are linear in the sample. An image
    does not cover its neighbours across a cell's border.

    The constants were chosen on construction-safety, road-signs, CIFAR-10 and Fashion-MNIST, with a small head on
    frozen features, and with other seeds and evaluation images than the benchmark's.

    Attributes:
        sample: the most images that are compared, or twice the budget if that is more.
        cell: the most images that are compared with each other.
    """

    sample: int = 200_000
    cell: int = 5_000
    needs = Needs(columns={"features", "softmax"}, optional={"embedding", "pyramid"}, labelled=True)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            checked_count(name, value, least=1)

    def select_among(self, pool: Pool, rows: Ints, count: int, context: Context) -> Picks:
        worth = Worth.of(pool, count, context.truth)
        parts = [worth.factors(shard, context) for shard in pool.shards()]
        factors = {name: np.concatenate([part[name] for part in parts])[rows] for name in parts[0]}
        limit_blanks(factors)
        values = np.prod(list(factors.values()), 0).clip(min=1e-6)  # among sure images, coverage alone decides
        values /= 1 if context.costs is None else context.costs

        wanted = max(self.cell, _PER_LABEL * (count + len(context.labelled or ())))
        drawn, weights = priority_sample(values, max(min(wanted, self.sample), 2 * count), context.rng)
        points, known = image_vectors(pool, rows[drawn], context.labelled)
        picks, gains = cover_in_cells(points, weights / weights.sum(), known, count, self.cell, context.device)
        picks = drawn[picks]
        return Picks(picks, {"coverage_gain": gains} | {name: column[picks] for name, column in factors.items()})


def image_vectors(pool: Pool, rows: Ints, labelled: Predictions | None) -> tuple[Floats, Floats]:
    """Vectors of length at most 1 for the pool's images at `rows`, and for the labelled ones.

    Each joins the image's views. A view is centred on those rows' mean, since rectified features are all much alike.
    """
    first = pool.take(rows[:1])
    shared = [name for name in ("features", "embedding", "pyramid") if name in first and name in (labelled or first)]
    if first.is_classification and "pyramid" in shared:
        shares = {"pyramid": 1.0}
    elif "embedding" in shared:
        shares = {"embedding": _SCENE_SHARE, "features": 1 - _SCENE_SHARE} if "features" in shared else {"embedding": 1}
    else:
        shares = {"features": 1.0}

    order = np.argsort(rows)  # so that each shard is read once
    views: dict[str, Floats] = {}
    for group in in_groups(order, _READ):
        table = pool.take(rows[group])
        for name in shares:
            view = _view(table, name)
            views.setdefault(name, np.zeros((len(rows), view.shape[1]), np.float32))[group] = view
    points, known = [], []
    for name, share in shares.items():
        view = views.pop(name)
        theirs = _view(labelled, name) if labelled else view[:0]
        if theirs.shape[1] != view.shape[1]:
            if theirs.shape[1] and view.shape[1]:
                raise PpalError(f"labelled has {name} of width {theirs.shape[1]}, and the pool of {view.shape[1]}")
            theirs = np.zeros((len(theirs), view.shape[1]), np.float32)  # one side has no instance to tell the width
        centre = view.mean(0, dtype=np.float64).astype(np.float32)
        points.append(unit(np.subtract(view, centre, out=view)) * np.float32(share**0.5))
        known.append(unit(theirs - centre) * np.float32(share**0.5))
    return np.hstack(points), np.hstack(known)


def _view(table: Predictions, name: str) -> Floats:
    """(N, D)."""
    if name == "features":
        return pooled_features(table, evidence(table))
    if table[name].ndim != (3 if name == "pyramid" else 2):
        raise PpalError(
            f"{name} has shape {table[name].shape}; expected (images, {'levels, ' * (name == 'pyramid')}width)"
        )
    if name == "embedding":
        return table[name]
    # A classifier's last layer keeps little but what the labels so far have taught it. The one before knows more.
    return unit(table[name][:, -2:][:, 0])


def cover_in_cells(
    points: Floats, weights: Floats, known: Floats, count: int, limit: int, device: str
) -> tuple[Ints, Floats]:
    """Greedy coverage of weighted points under exp(−‖x − y‖²), given the `known` ones. Returns picks and their gains.

    Past `limit` points, each cell is covered on its own, and the picks with the highest gains in any cell are kept. A
    cell offers three times its share of them.
    """
    picks, gains = [], []
    for inside, near in _cells(points, known, np.arange(len(points)), np.arange(len(known)), limit):
        offered = min(len(inside), count, int(3 * count * len(inside) / len(points)) + 1)
        rows, gain = _cover(points[inside], weights[inside], known[near], offered, device)
        picks.append(inside[rows])
        gains.append(gain)
    best = np.argsort(-np.concatenate(gains), kind="stable")[:count]
    return np.concatenate(picks)[best], np.concatenate(gains)[best]


def _cover(points: Floats, weights: Floats, known: Floats, count: int, device: str) -> tuple[Ints, Floats]:
    gaps = nearest(points, known, device=device)[0][:, 0] if len(known) else np.full(len(points), np.inf)
    vectors, mass, covered = (
        torch.tensor(values, dtype=torch.float32, device=device) for values in (points, weights, np.exp(-gaps))
    )
    squares = vectors.square().sum(1)
    kernel = torch.addmm(squares, vectors, vectors.T, alpha=-2).add_(squares[:, None]).neg_().exp_()
    return greedy_coverage(lambda rows: kernel[torch.from_numpy(rows)], len(points), mass, covered, count)


def _cells(points: Floats, known: Floats, inside: Ints, near: Ints, limit: int) -> Iterator[tuple[Ints, Ints]]:
    """Rows of `points` and of `known`, halved along the points' main axis until no cell has over `limit` points."""
    if len(inside) <= limit:
        yield inside, near
        return
    some = points[inside[:: len(inside) // 2048 + 1]]
    some = some - some.mean(0)
    axis = some[0]
    for _ in range(10):  # power iteration
        axis = unit(some.T @ (some @ axis))
    along = np.concatenate([points[group] @ axis for group in in_groups(inside, _READ)])
    order, half = np.argsort(along, kind="stable"), len(inside) // 2
    below = known[near] @ axis < along[order[half]]
    yield from _cells(points, known, np.sort(inside[order[:half]]), near[below], limit)
    yield from _cells(points, known, np.sort(inside[order[half:]]), near[~below], limit)
