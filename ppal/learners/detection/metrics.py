"""Average precision, by faster-coco-eval, which equals pycocotools, and by mmdet's VOC evaluation."""

from dataclasses import replace
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster
from mmdet.evaluation.functional import eval_map

from ppal.arrays import Array, Ints, owners, spans
from ppal.datasets import Dataset
from ppal.learners.metrics import names
from ppal.learners.protocol import Evaluation
from ppal.predictions import Predictions


def only_checked(predictions: Predictions, truth: Dataset) -> tuple[Predictions, Dataset]:
    """Both without a class on the images that nobody checked for it, where a detection is neither right nor wrong."""
    if truth.unchecked is None:
        return predictions, truth
    found = predictions.where(~truth.unchecked[owners(predictions.counts), predictions.labels])
    return found, replace(truth, ignored=truth.ignored | truth.unchecked[owners(truth.counts), truth.labels])


def coco_ap(predictions: Predictions, truth: Dataset) -> Evaluation:
    """COCO box AP. A size range or a class with no true box is left out."""
    boxes = predictions["boxes"].astype(np.float64)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    true = _index(truth, truth.counts, truth.labels, truth.boxes, area=truth.areas, iscrowd=truth.ignored.astype(int))
    found = _index(truth, predictions.counts, predictions.labels, boxes, area=areas, score=predictions.scores)
    result = COCOeval_faster(true, found, "bbox", print_function=lambda _: None)
    result.evaluate()
    result.accumulate()
    result.summarize()
    per_class = result.eval["precision"][:, :, :, 0, -1].mean((0, 1))
    return Evaluation(
        {name: float(value) for name, value in zip(names("detection"), result.stats, strict=False) if value >= 0},
        {name: float(value) for name, value in zip(truth.classes, per_class, strict=True) if value >= 0},
    )


def _index(truth: Dataset, counts: Ints, labels: Ints, boxes: Array, **more: Array) -> COCO:
    xywh = np.column_stack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    columns = {
        "id": np.arange(1, len(labels) + 1),
        "image_id": owners(counts),
        "category_id": labels,
        "bbox": xywh,
        **more,
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    index = COCO()
    index.dataset = {
        "images": [{"id": row} for row in range(len(truth))],
        "categories": [{"id": label} for label in range(len(truth.classes))],
        "annotations": [dict(zip(columns, row, strict=True)) for row in rows],
    }
    index.createIndex()
    return index


def voc07_ap(predictions: Predictions, truth: Dataset) -> Evaluation:
    """VOC07's 11-point AP at IoU 0.5, with `difficult` boxes ignored."""
    scored = np.column_stack([predictions["boxes"], predictions.scores])
    found = [
        [scored[span][predictions.labels[span] == label] for label in range(len(truth.classes))]
        for span in spans(predictions.counts)
    ]
    true: list[dict[str, Any]] = []
    for span in spans(truth.counts):
        boxes, labels, hard = truth.boxes[span].astype(np.float32), truth.labels[span], truth.ignored[span]
        true.append(
            {
                "bboxes": boxes[~hard],
                "labels": labels[~hard],
                "bboxes_ignore": boxes[hard],
                "labels_ignore": labels[hard],
            }
        )
    mean, classes = eval_map(found, true, eval_mode="11points", use_legacy_coordinate=True, logger="silent")
    per_class = {name: float(one["ap"]) for name, one in zip(truth.classes, classes, strict=True) if one["num_gts"]}
    return Evaluation({"AP50": float(mean)}, per_class)
