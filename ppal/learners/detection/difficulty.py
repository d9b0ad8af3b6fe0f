"""Class difficulty (Yang, Huang and Crowley, CVPR 2024)."""

import numpy as np
import torch
from mmengine.dist import all_reduce
from torch import Tensor
from torchvision.ops import box_iou

from ppal.arrays import Floats, spans
from ppal.datasets import Dataset
from ppal.predictions import Predictions


def sample_difficulty(prob: Tensor, iou: Tensor, xi: float = 0.6) -> Tensor:
    """1 − P^ξ · IoU^(1−ξ), for the probability of the true class and the IoU with the true box."""
    return 1 - prob.pow(xi) * iou.clamp(0, 1).pow(1 - xi)


class RunningDifficulty:
    """A moving average for each class. While a class is absent its value holds, and its next sample counts for more."""

    def __init__(self, num_classes: int, momentum: float = 0.99, device: torch.device | str = "cpu") -> None:
        self._base = momentum
        self.value = torch.ones(num_classes, dtype=torch.float64, device=device)
        self.momentum = torch.full_like(self.value, momentum)

    def update(self, labels: Tensor, difficulty: Tensor) -> None:
        """Take one step with this rank's positives. Every rank must call it, and all end with the same values."""
        samples = torch.stack([difficulty, torch.ones_like(difficulty)]).double()
        totals = self.value.new_zeros(2, len(self.value)).index_add_(1, labels, samples)
        all_reduce(totals)
        sums, counts = totals
        moved = self.momentum * self.value + (1 - self.momentum) * sums / counts.clamp(min=1)
        self.value = torch.where(counts > 0, moved, self.value)
        self.momentum = self._base * torch.where(counts > 0, 1.0, self.momentum)


def matched_difficulty(predictions: Predictions, truth: Dataset) -> Floats:
    """Each class's mean difficulty over its true boxes, and 1 for a class with none.

    A true box takes the least difficulty among its class's detections, with the score as the probability.
    """
    boxes, scores, labels = (torch.tensor(predictions[name]) for name in ("boxes", "scores", "labels"))
    true_boxes, true_labels = torch.tensor(truth.boxes, dtype=torch.float32), torch.tensor(truth.labels)
    difficulty = np.ones(len(truth.labels))
    for found, true in zip(spans(predictions.counts), spans(truth.counts), strict=True):
        if found.stop > found.start:
            overlap = box_iou(true_boxes[true], boxes[found]) * (true_labels[true, None] == labels[found])
            difficulty[true] = sample_difficulty(scores[found], overlap).amin(1).numpy()
    kept, classes = ~truth.ignored, len(truth.classes)
    counts = np.bincount(truth.labels[kept], minlength=classes)
    return np.where(counts > 0, np.bincount(truth.labels[kept], difficulty[kept], classes) / counts.clip(1), 1)
