"""Entropic open-set active learning (Safaei et al., AAAI 2024)."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.special import entr, softmax
lazy from sklearn.cluster import KMeans

from ppal.arrays import Floats
from ppal.errors import PpalError, unknown
from ppal.predictions import Predictions
from ppal.predictions.checks import checked_count
from ppal.strategies.base import Context, Needs, Picks, Selector
from ppal.strategies.clusters import turns
from ppal.strategies.registry import register
from ppal.strategies.vectors import image_embedding

_ENTROPIES = ("both", "closed", "distance")


def closed_set_entropy(one_vs_all: Floats) -> Floats:
    """(N,) in [0, 1]: the mean binary entropy of (N, K) one-vs-all probabilities. It is low for a known image."""
    return (entr(one_vs_all) + entr(1 - one_vs_all)).mean(1) / np.log(2)


def distance_entropy(distances: Floats) -> Floats:
    """(N,) in [0, 1]: the entropy of softmax(−D) over the clusters of the unknown. It is low close to one of them."""
    if distances.shape[1] < 2:
        return np.zeros(len(distances))
    return entr(softmax(-distances.astype(np.float64), axis=1)).sum(1) / np.log(distances.shape[1])


@register("eoal")
@dataclass
class EOAL(Selector):
    """The images most likely to be of a known class, from each of their clusters in turn.

    Safaei et al., AAAI 2024. A second model is trained each round, with the add-on `eoal`, on the known and the unknown
    images. An image's score is the mean entropy of its one-vs-all outputs, less the entropy of its distances to the
    clusters of the unknown. The images that the model takes for known (a predicted label below K) are clustered, and
    the lowest score of each cluster is picked in turn. The authors cluster with FINCH, whose terms restrict commercial
    use; ppal uses k-means.

    Attributes:
        entropies: `both`, or `closed` or `distance` for one alone.
        clusters: there is a cluster for each pick, up to this many. With only K, a batch holds the easiest known
            images: in trials on pretrained features, its precision was as high and its accuracy below random's.
    """

    entropies: str = "both"
    clusters: int = 500
    needs = Needs(columns={"one_vs_all", "centre_distances", "embedding"}, addons={"eoal"})

    def __post_init__(self) -> None:
        checked_count("clusters", self.clusters, least=1)
        if self.entropies not in _ENTROPIES:
            raise unknown("entropies", self.entropies, _ENTROPIES)

    def select(self, candidates: Predictions, count: int, context: Context) -> Picks:
        heads, distances = candidates["one_vs_all"], candidates["centre_distances"]
        if heads.ndim != 2 or distances.ndim != 2 or not heads.shape[1] or heads.min() < 0 or heads.max() > 1:
            raise PpalError(
                "eoal needs one_vs_all (images, known classes) in [0, 1] and centre_distances (images, any)"
            )
        closed, distance = closed_set_entropy(heads), distance_entropy(distances)
        scores = closed * (self.entropies != "distance") - distance * (self.entropies != "closed")
        order = context.rng.permutation(len(candidates))  # ties fall by seed
        known = order[candidates.sum_per_image(candidates.labels < heads.shape[1])[order] > 0]
        turn = np.full(len(candidates), len(candidates))  # the rest only fill a shortfall
        if len(known):
            points = image_embedding(candidates)[known]
            kmeans = KMeans(min(self.clusters, count, len(known)), random_state=context.rng.integers(2**31))
            with warnings.catch_warnings(action="ignore"):  # that duplicates leave fewer distinct clusters
                turn[known] = turns(kmeans.fit_predict(points / (np.abs(points).max(initial=0) or 1)), scores[known])
        rows = order[np.lexsort((scores[order], turn[order]))][:count]
        return Picks(rows, {"eoal": scores[rows], "closed_entropy": closed[rows], "distance_entropy": distance[rows]})
