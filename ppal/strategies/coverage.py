"""Covering the pool in the space of a pretrained embedding."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax
lazy import torch

from ppal.arrays import Floats, Ints, spans
from ppal.errors import PpalError
from ppal.neighbours import nearest
from ppal.predictions import Predictions
from ppal.predictions.checks import checked_count
from ppal.strategies.base import Context, Needs, Picks, Selector
from ppal.strategies.clusters import cluster, repeats, turns
from ppal.strategies.confidence import Margin
from ppal.strategies.greedy import greedy_coverage, priority_sample
from ppal.strategies.registry import register
from ppal.strategies.vectors import image_embedding, unit

_SAME = 1e-4  # unit vectors within this squared distance differ by rounding alone


def _vectors(candidates: Predictions, rows: Ints, labelled: Predictions | None) -> tuple[Floats, Floats]:
    """Unit vectors of the candidates at `rows`, and of the labelled images."""

    def of(table: Predictions) -> Floats:
        vectors = table["pretrained"] if "pretrained" in candidates else image_embedding(table)
        if vectors.ndim != 2:
            raise PpalError(f"pretrained has shape {vectors.shape}; expected (images, width)")
        return vectors

    points = unit(of(candidates)[rows])
    known = unit(of(labelled)) if labelled else points[:0]
    if known.shape[1] != points.shape[1]:
        raise PpalError(f"labelled has vectors of width {known.shape[1]}, and the pool of {points.shape[1]}")
    return points, known


@register("typiclust")
@dataclass
class TypiClust(Selector):
    """The most typical image of each cluster that has the fewest labels.

    Hacohen, Dekel and Weinshall, ICML 2022. k-means runs on the labelled images and the pool, with k the labelled count
    plus the budget. Clusters are visited by fewest labels and picks, then by size, and give the image with the least
    mean distance to its nearest neighbours. It reads `pretrained` at unit length; a table without that gives its
    `embedding`, or else its pooled `features`.

    Attributes:
        max_clusters: past this many picks, one cluster gives several that are alike, so `herding` suits better.
        neighbours: how many are averaged over.
        sample: a pool past this, or twice the budget, is sampled down uniformly.
    """

    max_clusters: int = 500
    neighbours: int = 20
    sample: int = 50_000
    needs = Needs(columns={"pretrained"}, labelled=True)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            checked_count(name, value, least=1)

    def select(self, candidates: Predictions, count: int, context: Context) -> Picks:
        rows = context.rng.permutation(len(candidates))[: max(self.sample, 2 * count)]
        points, known = _vectors(candidates, rows, context.labelled)
        both = np.concatenate([known, points])
        copies = repeats(both)  # they would make any image typical, and teach nothing
        centres, own = cluster(both[~copies], min(len(known) + count, self.max_clusters), context.rng, context.device)
        clusters: Ints = np.zeros(len(both), np.int64)
        spread: Floats = np.zeros(len(both))
        clusters[~copies], spread[~copies] = own, self._spread(both[~copies], own, context.device)
        clusters[copies] = nearest(both[copies], centres, device=context.device)[1][:, 0]
        sizes, labels = (np.bincount(part, minlength=len(centres)) for part in (own, clusters[: len(known)]))
        clusters, spread, copies = clusters[len(known) :], spread[len(known) :], copies[len(known) :]
        visit = labels[clusters] + turns(clusters, np.where(copies, np.inf, spread))
        best = np.lexsort((-sizes[clusters], visit, copies))[:count]
        scores = {"cluster": clusters[best], "cluster_size": sizes[clusters[best]], "neighbour_distance": spread[best]}
        return Picks(rows[best], scores)

    def _spread(self, points: Floats, clusters: Ints, device: str) -> Floats:
        """Each point's mean distance to its nearest neighbours in its cluster; 0 with none."""
        spread, order = np.zeros(len(points)), np.argsort(clusters, kind="stable")
        for span in spans(np.bincount(clusters)):
            if len(members := order[span]) > 1:
                squared, _ = nearest(points[members], points[members], min(self.neighbours + 1, len(members)), device)
                spread[members] = np.sqrt(squared[:, 1:]).mean(1)
        return spread


class _Doubt(Margin):
    """The margin, which for a sigmoid lies between the score and its complement."""

    def instance_scores(self, shard: Predictions, context: Context) -> Floats:
        if shard.probs is None or shard.probs_kind == "sigmoid":
            return 1 - np.abs(2 * shard.scores - 1)
        return super().instance_scores(shard, context)


def softened(probs: Floats, accuracy: float) -> Floats:
    """`probs` at the temperature, from 1 to 100, that brings their mean confidence nearest to `accuracy`."""
    logits = np.log(probs.clip(min=1e-30))
    some, low, high = logits[:: len(logits) // 4096 + 1], 0.0, np.log(100)
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (middle, high) if softmax(some / np.exp(middle), 1).max(1).mean() > accuracy else (low, middle)
    return softmax(logits / np.float32(np.exp(low)), 1)


@register("herding")
@dataclass
class Herding(Selector):
    """The images that cover most of the pool, weighted by the model's doubt where there is a model.

    MaxHerding (Bae, Noh and Sutherland, ECCV 2024) and Uncertainty Herding (Bae, Oliveira and Sutherland, ICLR 2025),
    on the vectors that `typiclust` reads. Each step takes the x with the largest Σ_y u(y)·max(0, k(x, y) − m(y)), where
    k(x, y) = exp(−‖x − y‖²/σ²) and m(y) is y's largest k to anything labelled or picked. A pick's `coverage_gain` is
    the share of all u that it newly covers.

    With no model, u is 1. For a classifier it is 1 − (p₁ − p₂), calibrated in ppal's own way, which spends no labels: a
    temperature from 1 to 100 brings the pool's mean confidence down to the share of labelled images whose nearest
    labelled neighbour has their class. For a detector it is that margin, uncalibrated, over the boxes with a score from
    0.05; for a sigmoid head, 1 − |2·score − 1|.

    Attributes:
        uncertainty: False is coverage alone, as with no model.
        sigma: from 0.01 to 100. By default the least distance above 0.01 between labelled images; with no model, 1.
        reduce: over an image's boxes: `sum`, `mean` or `max`.
        sample: a pool past this, or twice the budget, is sampled down in proportion to u, with weights that keep the
            sums unbiased. Time grows with its square.
    """

    uncertainty: bool = True
    sigma: float | None = None
    reduce: str = "sum"
    sample: int = 20_000
    needs = Needs(columns={"pretrained", "softmax"}, labelled=True)

    def __post_init__(self) -> None:
        checked_count("sample", self.sample, least=1)
        if self.sigma is not None and not 0.01 <= self.sigma <= 100:
            raise PpalError(f"sigma must lie in [0.01, 100], not {self.sigma}")
        self._doubt = _Doubt(reduce=self.reduce)
        if not self.uncertainty:
            self.needs = Needs(columns={"pretrained"}, labelled=True)

    def select(self, candidates: Predictions, count: int, context: Context) -> Picks:
        doubt: Floats = np.ones(len(candidates))
        width = 1.0
        _, known = _vectors(candidates, np.zeros(0, np.int64), context.labelled)
        if self.uncertainty and len(candidates.labels):
            doubt, width = self._from_model(candidates, known, context)
        width = self.sigma**2 if self.sigma else width
        # The floor lets coverage decide among images that the model is sure of.
        rows, weights = priority_sample(doubt.clip(min=1e-6), max(self.sample, 2 * count), context.rng)
        points, _ = _vectors(candidates, rows, None)
        gaps = nearest(points, known, device=context.device)[0][:, 0] if len(known) else np.full(len(rows), np.inf)
        targets, mass, covered = (
            torch.tensor(values, dtype=torch.float32, device=context.device)
            for values in (points, weights, np.exp(-(gaps / width).clip(max=50)))
        )

        def kernel(at: Ints) -> torch.Tensor:  # the clamp keeps clear of denormal numbers, which are slow
            return (targets[torch.from_numpy(at)] @ targets.T).sub_(1).mul_(2 / width).clamp_(-50, 0).exp_()

        picks, gains = greedy_coverage(kernel, len(rows), mass, covered, count)
        return Picks(rows[picks], {"coverage_gain": gains / weights.sum(), "uncertainty": doubt[rows[picks]]})

    def _from_model(self, candidates: Predictions, known: Floats, context: Context) -> tuple[Floats, float]:
        """Each image's uncertainty, and σ²: the least squared distance between distinct labelled images.

        A model is always sure of its training images, so they cannot calibrate it. A classifier's accuracy is taken to
        be that of the nearest other labelled image's label.
        """
        if len(known) < 2 or not context.labelled:
            return self._doubt.score(candidates, context), 1.0
        squared, closest = nearest(known, known, 1, context.device, beyond=_SAME)
        if np.isinf(squared.min()):
            return self._doubt.score(candidates, context), 1.0
        if candidates.is_classification and context.truth and (context.truth.counts == 1).all():
            label_of = dict(zip(context.truth.image_ids, context.truth.labels.tolist(), strict=True))
            labels = np.array([label_of.get(image, -1) for image in context.labelled.image_ids])
            probs = softened(candidates["probs"], float((labels == labels[closest[:, 0]]).mean()))
            columns = candidates.image_ids, candidates.counts, candidates.labels, probs.max(1), probs
            candidates = Predictions(*columns, num_classes=candidates.num_classes, probs_kind="softmax")
        return self._doubt.score(candidates, context), float(squared.min())
