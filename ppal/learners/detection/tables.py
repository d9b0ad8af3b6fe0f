"""From a tapped batch to `Predictions`."""

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor

from ppal.learners.addons import Pass
from ppal.learners.detection.taps import BoxTap
from ppal.learners.engine.learner import stack_levels
from ppal.learners.protocol import Request, Scoring
from ppal.predictions import Predictions


def tapped_columns(tap: BoxTap, request: Request) -> set[str]:
    with_softmax = "softmax" in request.columns and tap.probs_kind != "sigmoid"
    return {*request.columns, *["probs"] * with_softmax}


def batch_table(
    names: list[str], samples: list[DetDataSample], tap: BoxTap, request: Request, num_classes: int
) -> Predictions:
    """The requested columns of the batch that `tap` saw last."""
    found: list[InstanceData] = [sample.pred_instances for sample in samples]
    wanted = tapped_columns(tap, request)
    scoring = request.scoring or Scoring()
    own_nms = scoring.nms_pre or scoring.nms_iou or scoring.max_per_img
    if own_nms and (tap.has_probs or "features" not in wanted):  # the general tap has features for the final boxes only
        tap.columns = wanted
        found = (
            tap.post_process_again(scoring.nms_iou, nms_pre=scoring.nms_pre, max_per_img=scoring.max_per_img) or found
        )

    def column(name: str, *width: int) -> Tensor | None:
        if name not in wanted:
            return None
        return torch.cat([boxes[name] for boxes in found if len(boxes)] or [torch.empty(0, *width)])

    per_image = {}
    if "embedding" in wanted:
        per_image["embedding"] = pooled(tap.backbone_maps[-1], samples)
    if wanted & {"pyramid", *tap.model.addons.columns}:
        levels = [pooled(level, samples) for level in tap.pyramid_maps]
        per_image |= {"pyramid": stack_levels(levels)} | tap.model.addons.predict(Pass(levels))
    overlaps = column("overlaps")
    table = Predictions(
        names,
        [len(boxes) for boxes in found],
        torch.cat([boxes.labels for boxes in found]),
        torch.cat([boxes.scores for boxes in found]),
        column("probs", num_classes + (tap.probs_kind == "softmax+background")),
        torch.cat([get_box_tensor(boxes.bboxes) for boxes in found]),
        column("features", tap.feature_width),
        num_classes=num_classes,
        probs_kind=tap.probs_kind,
        image_columns=per_image,
        instance_columns={} if overlaps is None else {"overlaps": overlaps.int()},
    )
    return request.cut(table)


def pooled(maps: Tensor, samples: list[DetDataSample]) -> Tensor:
    """(B, D): the mean of (B, D, H, W) maps over each image, without its padding."""
    means = []
    for one, sample in zip(maps, samples, strict=True):
        shape = sample.img_shape  # in training, after any crop
        if "pred_instances" in sample:  # an evaluation pipeline only resizes, but its padding counts in img_shape
            shape = np.multiply(sample.ori_shape[:2], sample.scale_factor[::-1]).round()
        used = np.divide(shape, sample.batch_input_shape)
        height, width = np.ceil(used * one.shape[1:] - 1e-6).astype(int)
        means.append(one[:, :height, :width].mean((1, 2), dtype=torch.float32))
    return torch.stack(means)
