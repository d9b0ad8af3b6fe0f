"""Each task's scores and class difficulty, whatever the model."""

import numpy as np
lazy import torch

from ppal.arrays import Floats
from ppal.datasets import Dataset
from ppal.learners.protocol import Evaluation
from ppal.predictions import Predictions
lazy from ppal.learners.detection import metrics as boxes
lazy from ppal.learners.detection.difficulty import matched_difficulty
lazy from ppal.learners.engine.difficulty import mean_by_class, sample_difficulty
lazy from ppal.learners.segmentation.pixels import mean_iou

TRUTH_COLUMNS = {"detection": {"boxes"}, "classification": {"probs"}, "segmentation": {"runs"}}
"""The columns that are set beside the labels."""

_NAMES = {
    "coco": ("AP", "AP50", "AP75", "APs", "APm", "APl"),
    "voc07": ("AP50",),
    "classification": ("accuracy", "balanced_accuracy"),
    "segmentation": ("mIoU", "pixel_accuracy"),
}


def names(task: str, box_metric: str = "coco") -> tuple[str, ...]:
    """The main metric comes first."""
    return _NAMES[box_metric if task == "detection" else task]


def evaluate(predictions: Predictions, truth: Dataset, box_metric: str) -> Evaluation:
    if truth.task == "detection":
        return (boxes.coco_ap if box_metric == "coco" else boxes.voc07_ap)(*boxes.only_checked(predictions, truth))
    if truth.task == "segmentation":
        return mean_iou(predictions, truth)
    right = predictions.labels == truth.labels
    recall = {truth.classes[label]: float(right[truth.labels == label].mean()) for label in np.unique(truth.labels)}
    values = float(right.mean()), float(np.mean(list(recall.values())))
    return Evaluation(dict(zip(names(truth.task), values, strict=True)), recall)


def measure_difficulty(predictions: Predictions, truth: Dataset) -> Floats:
    """From predictions of labelled images, for a detector or a classifier whose training recorded none."""
    if truth.task == "detection":
        return matched_difficulty(*boxes.only_checked(predictions, truth))
    probs = torch.tensor(predictions["probs"][np.arange(len(truth)), truth.labels])
    return mean_by_class(truth.labels, sample_difficulty(probs, torch.ones_like(probs)).numpy(), len(truth.classes))
