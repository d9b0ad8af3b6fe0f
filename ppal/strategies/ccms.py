"""Category-conditioned matching similarity (Yang, Huang and Crowley, CVPR 2024)."""

from dataclasses import dataclass

import numpy as np

from ppal.arrays import Bools, Floats, Ints, owners, starts
from ppal.errors import PpalError
from ppal.predictions import Predictions
from ppal.predictions.checks import checked_flag
from ppal.strategies.base import Context, Needs
from ppal.strategies.medoids import MedoidSelector, Metric
from ppal.strategies.registry import register
from ppal.strategies.vectors import image_embedding
lazy from ppal.strategies.matching import Matches
lazy from ppal.strategies.prototypes import EstimatedMatches
lazy from ppal.strategies.tiles import Boxes

MIN_SCORE = 0.05
MAX_INSTANCES = 100
MAX_MATRIX = 50_000
"""The images that `ccms_similarity` takes. Their pairs are 10 GB."""

_EXACT_WORK = 5e10  # pairs of boxes of one class × (width + 64), which is about half a second on two cores
_EXACT_PAIRS = 16  # with fewer pairs of boxes to a pair of images, an estimate would save little


def ccms_similarity(pool: Predictions, device: str = "cpu") -> Floats:
    """The (N, N) similarity of all pairs of images, in [0, 2].

    Each detection is matched with the most alike detection of its own class in the other image, and earns their
    cosine + 1. These are averaged, weighted by score, and then over the two directions. Only an image's 100 best
    detections with a score above 0.05 take part. Two images with none have similarity 2.

    Args:
        pool: a table with `features`, of up to 50,000 images (10 GB). The similarity is always the exact one.
        device: the torch device for the products.

    Example:
        >>> import ppal
        >>> pool = ppal.Predictions(["a", "b"], [1, 1], [0, 0], [0.9, 0.8], features=[[1, 0], [0, 1]], num_classes=1)
        >>> ppal.ccms_similarity(pool).round(3).tolist()
        [[2.0, 1.0], [1.0, 2.0]]
    """
    if len(pool) > MAX_MATRIX:
        raise PpalError(f"ccms_similarity compares at most {MAX_MATRIX:,} images, not {len(pool):,}")
    boxes, everyone = _boxes(pool, device), np.arange(len(pool))
    similarity = Matches(boxes)(everyone, everyone)
    empty = np.flatnonzero(boxes.counts == 0)
    similarity[np.ix_(empty, empty)] = 2
    np.fill_diagonal(similarity, 2)
    return similarity.clip(0, 2, out=similarity)


def confident(table: Predictions) -> Bools:
    """The instances that count. A classifier's always does: among many classes, its best guess may be below 0.05."""
    return table.scores > (0 if table.is_classification else MIN_SCORE)


def has_detections(table: Predictions) -> Bools:
    """The images with an instance that counts."""
    return table.sum_per_image(confident(table)) > 0


def _taking_part(pool: Predictions) -> Ints:
    """The indices of each image's best instances."""
    keep = confident(pool)
    if pool.counts.max(initial=0) > MAX_INSTANCES:
        images = owners(pool.counts)
        best_first = np.lexsort((-pool.scores, images))
        keep[best_first[np.arange(len(images)) - starts(pool.counts)[images] >= MAX_INSTANCES]] = False
    return np.flatnonzero(keep)


def _boxes(pool: Predictions, device: str) -> Boxes:
    kept = _taking_part(pool)
    images, scores = owners(pool.counts)[kept], pool.scores[kept]
    weights = (scores / np.bincount(images, scores)[images]).astype(np.float32)
    return Boxes(pool["features"], kept, np.bincount(images, minlength=len(pool)), pool.labels[kept], weights, device)


@register("ccms")
@dataclass
class CCMS(MedoidSelector):
    """Medoids under the similarity of matched detections.

    PPAL's second stage (Yang, Huang and Crowley, CVPR 2024), on `features`. The distance is 2 − `ppal.ccms_similarity`.
    k-center-greedy from a seeded random start, then k-medoids, gives the picks. Images with no detection only fill a
    shortfall, which is ppal's own choice.

    The similarity is estimated where the exact one would be slow: when Σ (boxes of a class)² × (width + 64) is at least
    5·10¹⁰, and two images have on average 16 or more pairs of boxes of one class. k-means gives a class of m boxes 3√m
    prototypes, about 8,192 at most in all, and a box stands for its nearest. After k-medoids, two rounds move each
    centre to the member that lowers the total cost most. The picks then differ from the exact ones, at about the same
    cost, and `cluster_spread` is an estimate. On features with no structure, the exact selection's small gain over
    random picks is not kept.

    The authors' code differs in four ways, each with a test named `test_fault_...`. It gives distance 0 to the k-th
    detections of two images when their classes agree; here the formula holds. It swaps height and width when it samples
    features, and ignores padding. It puts an image with no detection at distance 0 from all others, and stops
    clustering on an empty cluster; here such an image is far from all, and a centre keeps its cluster. Its number of
    candidates depends on the number of GPUs.

    Attributes:
        exact: never estimate, which gives the published selection at any size.
    """

    exact: bool = False
    needs = Needs(columns={"features"})

    def __post_init__(self) -> None:
        super().__post_init__()
        checked_flag("exact", self.exact)

    def comparable(self, table: Predictions) -> Bools:
        return has_detections(table)

    def sketch(self, table: Predictions) -> Floats:
        return image_embedding(table.only({"features"}))

    def metric(self, table: Predictions, context: Context) -> Metric:
        boxes = _boxes(table, context.device)
        pairs = np.square(np.bincount(boxes.labels), dtype=np.float64).sum()
        small = pairs * (boxes.features.shape[1] + 64) < _EXACT_WORK or pairs < _EXACT_PAIRS * len(table) ** 2
        estimated = not (self.exact or small)
        matches = EstimatedMatches(boxes) if estimated else Matches(boxes)

        def between(rows: Ints, columns: Ints) -> Floats:
            similarity = matches(rows, columns)
            return np.subtract(2, similarity.clip(0, 2, out=similarity), out=similarity)

        return Metric(between, estimated)
