"""The heads and losses of entropic open-set active learning (Safaei et al., AAAI 2024)."""

import warnings
from typing import Any

import numpy as np
import torch
from mmengine.dist import all_reduce, broadcast, get_world_size
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot, softplus
lazy from sklearn.cluster import KMeans

from ppal.learners.addons.base import Addon, Host, Pass


def one_vs_all_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """(B,): −ln s_y − ln(1 − the largest other s), for s = sigmoid(logits). With one class there is no other."""
    own = one_hot(labels, logits.shape[1]).bool()
    return softplus(-logits[own]) + softplus(logits.masked_fill(own, -torch.inf).amax(1))


def entropy_loss(logits: Tensor) -> Tensor:
    """(B,): −mean ½(ln s + ln(1 − s)), which is least where every s is ½."""
    return (softplus(-logits) + softplus(logits)).mean(1) / 2


def tuplet_loss(distances: Tensor, clusters: Tensor) -> Tensor:
    """(B,): the cross-entropy of −D against a sample's own cluster, plus a tenth of its distance from that."""
    return cross_entropy(-distances, clusters, reduction="none") + 0.1 * distances.gather(1, clusters[:, None])[:, 0]


class OpenSet(Addon):
    """For a model whose last class is "unknown": one-vs-all heads for the K others, and K clusters of the unknown.

    Safaei et al., AAAI 2024, for classification. The loss is the cross-entropy of the logits / 0.5, plus three terms.
    The clusters are renewed each epoch.

    Args:
        one_vs_all: the weight, on known images, of the own class against the hardest other; 0.5 with no unknowns yet.
        entropy: the weight, on unknown images, of the pull of all one-vs-all outputs towards ½.
        tuplet: the weight, on unknown images, of the pull towards the own cluster.
    """

    columns = ("one_vs_all", "centre_distances")
    open_set = True
    temperature = 0.5
    centres: Tensor
    clusters: Tensor  # how many of the centres are in use

    def __init__(self, host: Host, one_vs_all: float = 0.1, entropy: float = 0.8, tuplet: float = 0.1) -> None:
        super().__init__(host)
        self._weights = float(one_vs_all), float(entropy), float(tuplet)
        self._known, width = host.network.fc.out_features - 1, host.network.fc.in_features
        self.heads = nn.Linear(width, self._known)
        self.register_buffer("centres", torch.zeros(self._known, width))
        self.register_buffer("clusters", torch.zeros((), dtype=torch.long))

    def renew(self, features: Tensor, rows: Tensor, size: int) -> None:
        """Cluster the `features` of the unknown images, which are at `rows` of the `size` training images."""
        self._cluster_of = torch.zeros(size, dtype=torch.long, device=self.centres.device)
        self.clusters.fill_(min(self._known, len(rows)))
        if count := int(self.clusters):
            with warnings.catch_warnings(action="ignore"):  # that duplicates leave fewer distinct clusters
                found = KMeans(count, n_init=3, random_state=0).fit(features.cpu().numpy())
            self.centres[:count] = torch.from_numpy(found.cluster_centers_)
            self._cluster_of[rows] = torch.from_numpy(found.labels_.astype(np.int64)).to(self.centres.device)
        for shared in (self.centres, self._cluster_of):  # each rank has batch-norm statistics of its own
            broadcast(shared)

    def predict(self, batch: Pass) -> dict[str, Tensor]:
        return {"one_vs_all": self.heads(batch.features).sigmoid(), "centre_distances": self._distances(batch.features)}

    def losses(self, labelled: Pass, unlabelled: Any) -> dict[str, Tensor]:
        logits, known = self.heads(labelled.features), labelled.labels < self._known
        against_others = _mean(one_vs_all_loss(logits[known], labelled.labels[known]))
        if not self.clusters:
            return {"loss_one_vs_all": 0.5 * against_others}
        tuplet = tuplet_loss(self._distances(labelled.features[~known]), self._cluster_of[labelled.rows[~known]])
        terms = against_others, _mean(entropy_loss(logits[~known])), _mean(tuplet)
        names = "loss_one_vs_all", "loss_entropy", "loss_tuplet"
        return {name: weight * term for name, weight, term in zip(names, self._weights, terms, strict=True)}

    def _distances(self, features: Tensor) -> Tensor:
        return torch.linalg.vector_norm(features[:, None] - self.centres[: int(self.clusters)], dim=2)


def _mean(losses: Tensor) -> Tensor:
    """Averaged over the ranks, this is the mean over all their samples; 0 with none."""
    count = losses.new_tensor(len(losses))
    all_reduce(count)
    return losses.sum() * get_world_size() / count.clamp(min=1)
