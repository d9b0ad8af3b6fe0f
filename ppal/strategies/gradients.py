"""Strategies on the gradient of the last layer, which is residual ⊗ feature and is never formed."""

import numpy as np
lazy import torch

from ppal.arrays import Floats, Ints, owners, starts
from ppal.predictions import Predictions, distributions
from ppal.strategies.base import Context, Needs, Picks, Selector
from ppal.strategies.instances import InstanceScorer
from ppal.strategies.kcenter import kmeans_seeds
from ppal.strategies.registry import register
from ppal.strategies.vectors import squared_lengths


@register("egl")
class ExpectedGradientLength(InstanceScorer):
    """The expected length of the last layer's gradient.

    Settles and Craven, EMNLP 2008. For a sigmoid head, the background is the target of all zeros.
    """

    needs = Needs(columns={"probs", "features"})

    def instance_scores(self, shard: Predictions, context: Context) -> Floats:
        outputs, chances = shard["probs"].astype(np.float64), distributions(shard)
        if not len(outputs):
            return np.zeros(0)
        squares = squared_lengths(outputs)[:, None] + np.pad(
            1 - 2 * outputs, [(0, 0), (0, chances.shape[1] - outputs.shape[1])]
        )
        return np.sqrt(squared_lengths(shard["features"]) + 1) * (chances * np.sqrt(squares.clip(0))).sum(1)


def badge(
    residuals: Floats, features: Floats, count: int, rng: np.random.Generator, device: str
) -> tuple[Ints, Floats]:
    """k-means++ seeding on residual ⊗ feature, from the longest. Returns the picks and their gradients' lengths."""
    lengths = np.sqrt(squared_lengths(residuals) * squared_lengths(features))
    scale = np.float32(max(-features.min(initial=0), features.max(initial=0)) or 1)  # keeps the squares in range
    r, h = (torch.tensor(part, dtype=torch.float32, device=device) for part in (residuals, features))
    h /= float(scale)
    squares = torch.tensor((lengths / scale) ** 2, dtype=torch.float32, device=device)

    def between(rows: Ints, columns: Ints | None) -> Floats:
        at = slice(None) if columns is None else torch.from_numpy(columns)
        products = (r[rows] @ r[at].T).mul_(h[rows] @ h[at].T)
        return products.mul_(-2).add_(squares[at]).add_(squares[rows, None]).clamp_(min=0).cpu().numpy()

    picks = kmeans_seeds(between, len(lengths), int(lengths.argmax()), count, rng)
    return picks, lengths[picks]


@register("badge")
class BADGE(Selector):
    """Long gradients that point different ways.

    Ash et al., ICLR 2020. An image with several detections is represented by the one with the longest gradient.

    It is k-means++ seeding on (onehot − p) ⊗ h, where a sigmoid head's p is its raw sigmoids.
    `gradient_length` explains a pick.
    """

    needs = Needs(columns={"probs", "features"})

    def select(self, candidates: Predictions, count: int, context: Context) -> Picks:
        residuals, features = -candidates["probs"], candidates["features"]
        residuals[np.arange(len(residuals)), candidates.labels] += 1
        if (candidates.counts != 1).any():
            longest_first = np.lexsort(
                (-squared_lengths(residuals) * squared_lengths(features), owners(candidates.counts))
            )
            seen = candidates.counts > 0
            best = longest_first[starts(candidates.counts)[seen]]
            per_image = [np.zeros((len(candidates), column.shape[1]), np.float32) for column in (residuals, features)]
            per_image[0][seen], per_image[1][seen] = residuals[best], features[best]
            residuals, features = per_image
        rows, lengths = badge(residuals, features, count, context.rng, context.device)
        return Picks(rows, {"gradient_length": lengths})
