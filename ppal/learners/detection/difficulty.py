"""Class difficulty for a detector whose training recorded none."""

import numpy as np
import torch
from torchvision.ops import box_iou

from ppal.arrays import Floats, spans
from ppal.datasets import Dataset
from ppal.learners.engine.difficulty import mean_by_class, sample_difficulty
from ppal.predictions import Predictions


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
    return mean_by_class(truth.labels[~truth.ignored], difficulty[~truth.ignored], len(truth.classes))
