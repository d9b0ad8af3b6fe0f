"""From per-pixel outputs to what is small enough to keep: means, runs of equal labels, and mIoU."""

import numpy as np
import torch
from torch import Tensor

from ppal.arrays import spans
from ppal.datasets import IGNORED, Dataset
from ppal.learners.metrics import names
from ppal.learners.protocol import Evaluation
from ppal.predictions import Predictions


def pixel_mean(column: str, probs: Tensor, before: Tensor | None) -> Tensor:
    """An image's mean entropy, margin or COD, from its (C, H, W) probabilities and those of an earlier model."""
    if column == "pixel_entropy":
        return torch.special.entr(probs).sum(0).mean()
    if column == "pixel_margin":
        best = probs.topk(min(2, len(probs)), dim=0).values
        return 1 - (best[0] - best[1:].sum(0)).mean()
    return 1 - probs.square().sum(0).mean() if before is None else (probs - before).square().sum(0).mean() / 2


def mean_iou(predictions: Predictions, truth: Dataset) -> Evaluation:
    """IoU over all pixels of the set, from `runs`. A class that is neither present nor predicted is left out."""
    classes = len(truth.classes)
    counts = np.zeros(classes * classes, np.int64)
    for row, span in enumerate(spans(predictions.counts)):
        true, found = truth.mask(row).ravel(), np.repeat(predictions.labels[span], predictions["runs"][span])
        counts += np.bincount((true.astype(np.int64) * classes + found)[true != IGNORED], minlength=classes**2)
    confusion = counts.reshape(classes, classes)
    right = np.diag(confusion)
    union = confusion.sum(0) + confusion.sum(1) - right
    per_class = {truth.classes[label]: float(right[label] / union[label]) for label in np.flatnonzero(union)}
    values = float(np.mean(list(per_class.values()) or 0)), float(right.sum() / max(1, int(confusion.sum())))
    return Evaluation(dict(zip(names("segmentation"), values, strict=True)), per_class)
