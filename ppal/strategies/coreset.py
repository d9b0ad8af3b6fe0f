"""Core-set selection (Sener and Savarese, ICLR 2018)."""

import numpy as np
lazy import torch

from ppal.arrays import Floats, Ints
from ppal.errors import PpalError
from ppal.predictions import Predictions
from ppal.strategies.base import Context, Needs, Picks, Selector
from ppal.strategies.kcenter import farthest_first
from ppal.strategies.registry import register
from ppal.strategies.vectors import image_embedding


def core_set(
    points: Floats, covered: Floats, count: int, rng: np.random.Generator, device: str = "cpu"
) -> tuple[Ints, Floats]:
    """k-center-greedy on (N, D) points, with the (L, D) `covered` as the first centres. No N×N array is made.

    Returns the picks, and each one's Euclidean distance to the nearest centre before it.
    """
    # Centring and scaling keep the products below within float32's precision and range.
    origin = points.mean(0, dtype=np.float64).astype(np.float32)
    scale = float(max(np.abs(points).max(initial=0), np.abs(covered).max(initial=0))) or 1.0
    pool, centres = (torch.from_numpy(part / scale - origin / scale).to(device) for part in (points, covered))
    squares = torch.linalg.vector_norm(pool, dim=1).square()

    def squared(some: torch.Tensor, columns: Ints | None) -> Floats:
        at = slice(None) if columns is None else torch.from_numpy(columns)
        products = torch.addmm(squares[at], some, pool[at].T, alpha=-2)
        return products.add_(some.square().sum(1, keepdim=True)).clamp_(min=0).cpu().numpy()

    nearest = np.full(len(points), np.inf, np.float32)
    for start in range(0, len(centres), 128):
        np.minimum(nearest, squared(centres[start : start + 128], None).min(0), out=nearest)
    picks, gaps = farthest_first(lambda rows, columns: squared(pool[rows], columns), nearest, count, rng)
    if np.isinf(gaps[0]):  # a random start has no centre before it: report how far the pool reaches from it
        gaps[0] = squared(pool[picks[:1]], None).max()
    return picks, np.sqrt(gaps) * scale


@register("coreset")
class CoreSet(Selector):
    """The images farthest from all that is labelled or picked, by their embeddings.

    Sener and Savarese, ICLR 2018: k-center-greedy on `embedding`, or else on pooled `features`. A pick's `distance` is
    to the nearest centre at the time; a random first centre shows its distance to the farthest image.
    """

    needs = Needs(columns={"embedding"}, labelled=True)

    def select(self, candidates: Predictions, count: int, context: Context) -> Picks:
        points = image_embedding(candidates)
        covered = image_embedding(context.labelled) if context.labelled else points[:0]
        if covered.shape[1] != points.shape[1]:
            raise PpalError(f"labelled has vectors of width {covered.shape[1]}, and the pool of {points.shape[1]}")
        rows, gaps = core_set(points, covered, count, context.rng, context.device)
        return Picks(rows, {"distance": gaps})
