"""Class difficulty, recorded during training (Yang, Huang and Crowley, CVPR 2024)."""

from typing import Any

import numpy as np
import torch
from mmengine.dist import all_reduce
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import Tensor

from ppal.arrays import Floats, Ints
from ppal.learners.engine.checkpoints import DIFFICULTY_KEY


def sample_difficulty(prob: Tensor, iou: Tensor, xi: float = 0.6) -> Tensor:
    """1 − P^ξ · IoU^(1−ξ), for the probability of the true class and the IoU with the true box."""
    return 1 - prob.pow(xi) * iou.clamp(0, 1).pow(1 - xi)


def mean_by_class(labels: Ints, difficulty: Floats, num_classes: int) -> Floats:
    """Each class's mean difficulty, and 1 for a class with no sample."""
    counts = np.bincount(labels, minlength=num_classes)
    return np.where(counts > 0, np.bincount(labels, difficulty, num_classes) / counts.clip(1), 1)


class RunningDifficulty:
    """A moving average for each class. While a class is absent its value holds, and its next sample counts for more."""

    def __init__(self, num_classes: int, momentum: float = 0.99) -> None:
        self._base = momentum
        self.value = torch.ones(num_classes, dtype=torch.float64)
        self.momentum = torch.full_like(self.value, momentum)

    def update(self, labels: Tensor, difficulty: Tensor) -> None:
        """Take one step with this rank's positives. Every rank must call it, and all end with the same values."""
        self.value, self.momentum = self.value.to(labels.device), self.momentum.to(labels.device)
        samples = torch.stack([difficulty, torch.ones_like(difficulty)]).double()
        totals = self.value.new_zeros(2, len(self.value)).index_add_(1, labels, samples)
        all_reduce(totals)
        sums, counts = totals
        moved = self.momentum * self.value + (1 - self.momentum) * sums / counts.clamp(min=1)
        self.value = torch.where(counts > 0, moved, self.value)
        self.momentum = self._base * torch.where(counts > 0, 1.0, self.momentum)


class DifficultyHook(Hook):
    """Tracks class difficulty, and stores it in checkpoints under `class_difficulty`. Each task has a subclass."""

    priority = "NORMAL"

    def __init__(self, xi: float = 0.6, momentum: float = 0.99) -> None:
        self._xi, self._momentum = xi, momentum
        self.difficulty: RunningDifficulty | None = None

    def num_classes(self, runner: Runner) -> int | None:
        """None if this model's training cannot be followed."""
        raise NotImplementedError

    def positives(self, runner: Runner) -> tuple[Tensor, ...]:
        """The last step's samples: true class, its probability, and IoU."""
        raise NotImplementedError

    def before_run(self, runner: Runner) -> None:
        if classes := self.num_classes(runner):
            self.difficulty = RunningDifficulty(classes, self._momentum)

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        if self.difficulty:
            labels, probs, ious = self.positives(runner)
            self.difficulty.update(labels, sample_difficulty(probs, ious, self._xi))

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if state := self.difficulty:
            checkpoint[DIFFICULTY_KEY] = {"value": state.value.cpu(), "momentum": state.momentum.cpu()}

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        stored = checkpoint.get(DIFFICULTY_KEY)
        if self.difficulty and stored and runner._resume:  # a new training measures afresh, whatever its first weights
            self.difficulty.value.copy_(stored["value"])
            self.difficulty.momentum.copy_(stored["momentum"])
