"""Scorers that add up the entropy of an image's detections (Yang, Huang and Crowley, CVPR 2024)."""

from dataclasses import dataclass

import numpy as np

from ppal.arrays import Floats
from ppal.errors import PpalError
from ppal.predictions import Predictions
from ppal.strategies.base import Context, Needs
from ppal.strategies.instances import InstanceScorer
from ppal.strategies.registry import register

_TINY = np.finfo(np.float32).tiny


def class_weights(difficulty: Floats, alpha: float = 0.3, beta: float = 0.2) -> Floats:
    """Map difficulties in [0, 1], shape (classes,), to weights in [1, 1 + beta]."""
    return 1 + alpha * beta * np.log1p(np.expm1(1 / alpha) * difficulty)


def instance_entropy(table: Predictions) -> Floats:
    """Entropy in nats, (M,): over all outcomes of a softmax, and otherwise over the two outcomes of the score."""
    if table.probs_kind != "sigmoid" and "probs" in table:
        return -np.einsum("ij->i", _p_log_p(table["probs"]))
    both = _p_log_p(table.scores)
    both += _p_log_p(1 - table.scores)
    return np.subtract(0, both, out=both)


def _p_log_p(p: Floats) -> Floats:
    """0 at 0. NumPy's logarithm is vectorised, which makes this several times faster than SciPy's `entr`."""
    logs = p + _TINY
    np.log(logs, out=logs)
    return np.multiply(logs, p, out=logs)


@register("entropy")
class Entropy(InstanceScorer):
    """Entropy, summed over the detections.

    For a sigmoid head it is the two-outcome entropy of the score, as in PPAL, and for a softmax that of all outcomes.
    For segmentation it is the mean over the pixels.
    """

    needs = Needs(columns={"softmax"})

    def instance_scores(self, shard: Predictions, context: Context) -> Floats:
        return instance_entropy(shard)


@register("dcus")
@dataclass
class DCUS(Entropy):
    """Entropy, weighted towards the classes that training found hard.

    PPAL's first stage (Yang, Huang and Crowley, CVPR 2024). An image scores Σ w·H, with the class weight
    w = 1 + α·β·ln(1 + (e^(1/α) − 1)·d).

    Class difficulty d is recorded during training. Each positive sample of the detector's own assigner has
    q = 1 − P^0.6 · IoU^0.4, with P the probability of its true class; for a classifier the IoU is 1. Each step, q is
    averaged by class over all ranks. A class that is present moves by d ← m·d + (1 − m)·q and resets m to 0.99. A class
    that is absent keeps d, and m ← 0.99·m, so it catches up on its return; in the authors' code it drifts to 1. d
    starts at 1.

    Where training recorded none, d comes from one pass over the labelled images. Each true box takes the least q among
    its class's detections, with the score as P, and 1 if there is none.

    Attributes:
        alpha: α, the curve of the class weights.
        beta: β, their range.
    """

    alpha: float = 0.3
    beta: float = 0.2
    needs = Needs(columns={"softmax"}, difficulty=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.alpha >= 0.01 and self.beta >= 0):
            raise PpalError(f"alpha must be at least 0.01 and beta at least 0, not {self.alpha} and {self.beta}")

    def difficulty(self, context: Context) -> Floats | None:
        return context.class_difficulty

    def instance_scores(self, shard: Predictions, context: Context) -> Floats:
        difficulty = self.difficulty(context)
        entropy = instance_entropy(shard)
        if difficulty is not None:
            entropy *= class_weights(difficulty, self.alpha, self.beta).astype(np.float32).take(shard.labels)
        return entropy


@register("d-freq")
class ClassFrequency(DCUS):
    """Entropy, weighted towards the classes that are rare among the labels.

    It is `dcus` with the difficulty 1 − n / max n, where n is the class's labelled instances.
    """

    needs = Needs(columns={"softmax"})

    def difficulty(self, context: Context) -> Floats | None:
        if context.truth is None:
            return None
        boxes = np.bincount(context.truth.labels, minlength=context.truth.num_classes)
        return 1 - boxes / max(1, int(boxes.max()))
