"""Category-conditioned matching similarity (Yang, Huang and Crowley, CVPR 2024)."""

import numpy as np

from ppal.arrays import Bools, Floats, Ints, owners, starts
from ppal.errors import PpalError
from ppal.predictions import Predictions
from ppal.strategies.base import Context, Needs
from ppal.strategies.medoids import MAX_CANDIDATES, MedoidSelector
from ppal.strategies.registry import register

MIN_SCORE = 0.05
MAX_INSTANCES = 100


def ccms_similarity(pool: Predictions, device: str = "cpu") -> Floats:
    """The (N, N) similarity of all pairs of images, in [0, 2].

    Each detection is matched with the most alike detection of its own class in the other image, and earns their
    cosine + 1. These are averaged, weighted by score, and then over the two directions. Only an image's 100 best
    detections with a score above 0.05 take part. Two images with none have similarity 2.
    """
    from ppal.strategies.matching import matched_sums  # it imports torch, which takes seconds

    if len(pool) > MAX_CANDIDATES:
        raise PpalError(f"ccms compares at most {MAX_CANDIDATES:,} images, not {len(pool):,}")
    kept = _taking_part(pool)
    images, scores = owners(pool.counts)[kept], pool.scores[kept]
    totals = np.bincount(images, scores, len(pool))
    weights = (scores / totals[images] / 2).astype(np.float32)
    similarity = matched_sums(pool["features"], kept, images, pool.labels[kept], weights, len(pool), device)
    empty = np.flatnonzero(totals == 0)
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


@register("ccms")
class CCMS(MedoidSelector):
    """Medoids under the similarity of matched detections."""

    needs = Needs(columns={"features"})

    def comparable(self, table: Predictions) -> Bools:
        return has_detections(table)

    def distances(self, table: Predictions, context: Context) -> Floats:
        similarity = ccms_similarity(table, context.device)
        return np.subtract(2, similarity, out=similarity)
