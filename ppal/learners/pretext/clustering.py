"""The pretexts that learn to cluster."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from ppal.arrays import Floats, Ints
from ppal.learners.pretext.base import Pretext, Setup
from ppal.learners.pretext.networks import CODE
from ppal.learners.pretext.scoring import TEMPERATURE, Projected
from ppal.neighbours import k_means, nearest

_NEIGHBOURS = 20
_ENTROPY_WEIGHT = 5
_OVERCLUSTERING = 10


def scan_loss(probs: Tensor, neighbours: Tensor) -> Tensor:
    """−ln(p(x)·p(neighbour)) − 5·H(mean p), from two (B, k) tables."""
    mean = probs.mean(0).clamp(min=1e-12)
    return -(probs * neighbours).sum(1).clamp(min=1e-12).log().mean() + _ENTROPY_WEIGHT * (mean * mean.log()).sum()


class Scan(Pretext):
    """A linear head on fixed features, which puts neighbours in one cluster (Van Gansbeke et al., ECCV 2020)."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        width = 8 * setup.options.width
        self.head = nn.Sequential(nn.BatchNorm1d(width, 1e-8, affine=False), nn.Linear(width, setup.options.clusters))
        self._neighbours: Tensor | None = None

    def loss(self, rows: Tensor) -> Tensor:
        if self._neighbours is None:
            points, device = self.examples.cpu().numpy(), str(rows.device)
            found = nearest(points, points, min(_NEIGHBOURS + 1, len(points)), device)[1][:, 1:]
            self._neighbours = torch.tensor(found, device=device)
        others = self._neighbours[rows, torch.randint(self._neighbours.shape[1], rows.shape, device=rows.device)]
        return scan_loss(*self.head(self.examples[torch.cat([rows, others])]).softmax(1).chunk(2))


class DeepCluster(Projected):
    """k-means on the projections, then training on the cluster ids, in turn (Caron et al., ECCV 2018).

    The centres serve as the classifier, so there is no head to start afresh when the ids change. Training has ten times
    the clusters of the final draw, and draws from each alike. The ids are saved with the model, for resuming.
    """

    centres: Tensor
    targets: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        clusters = min(_OVERCLUSTERING * setup.options.clusters, max(2, setup.count // 4))
        self.register_buffer("centres", torch.zeros(clusters, CODE))
        self.register_buffer("targets", torch.zeros(setup.count, dtype=torch.int64))

    def before_step(self, step: int) -> None:
        def assign() -> tuple[Floats, Ints]:  # under batch statistics, as training sees the images
            points = self.project_examples(len(self.examples)).cpu().numpy()
            return k_means(points, torch.randperm(len(points))[: len(self.centres)].numpy(), self.ranks.device)

        if step % -(-self.setup.options.steps // self.setup.options.alternations) == 0:
            centres, targets = map(torch.from_numpy, self.ranks.lead(assign))
            self.centres.copy_(normalize(centres))
            self.targets.copy_(targets)

    def draw(self, count: int) -> Tensor:
        return torch.multinomial(1 / self.targets.bincount()[self.targets], count, replacement=True)

    def loss(self, rows: Tensor) -> Tensor:
        logits = self.project(self.augment(self.pixels(rows))) @ self.centres.T / TEMPERATURE
        return cross_entropy(logits, self.targets[rows])
