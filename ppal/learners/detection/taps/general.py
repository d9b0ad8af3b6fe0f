"""The inference tap that fits any detector, and the choice among the three."""

from collections.abc import Callable
from typing import Any

import torch
from mmdet.models.roi_heads.bbox_heads import BBoxHead
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from torch import nn
from torchvision.ops import roi_align

from ppal.learners.detection.taps.boxes import BoxTap
from ppal.learners.detection.taps.dense import DenseBoxTap
from ppal.learners.detection.taps.roi import RoIBoxTap


class GeneralBoxTap(BoxTap):
    """For any detector: RoI-aligns the final boxes on every level of the neck and joins the levels' means."""

    description = "general (final boxes pooled from the neck; no class probabilities)"
    has_probs = False

    def _attach(self) -> None:
        super()._attach()
        self._wrap(self.model, "predict", self._on_predict)

    def _on_predict(self, stock: Callable[..., Any], **arguments: Any) -> list[DetDataSample]:
        samples = stock(**arguments.pop("kwargs", {}), **arguments)
        self.feature_width = sum(level.shape[1] for level in self.pyramid_maps)
        if "features" not in self.columns:
            return samples
        height, width = arguments["batch_inputs"].shape[2:]
        for image, sample in enumerate(samples):
            boxes = get_box_tensor(sample.pred_instances.bboxes).float().nan_to_num(0, 0, 0)  # NaN crashes the op
            scale = sample.scale_factor if arguments.get("rescale", True) else (1, 1)
            fractions = boxes * boxes.new_tensor([scale[0] / width, scale[1] / height] * 2)
            pooled = []
            for level in self.pyramid_maps:
                cells = fractions * boxes.new_tensor([level.shape[3], level.shape[2]] * 2)
                pooled.append(
                    roi_align(level[image, None].float(), [cells.to(level.device)], 1, sampling_ratio=3, aligned=True)
                )
            sample.pred_instances.features = torch.cat(pooled, 1).flatten(1)
        return samples


def choose_box_tap(model: Any, trial: Callable[[], list[DetDataSample]]) -> BoxTap:
    """The exact tap if it works on this detector, and otherwise the general one. `trial` predicts one batch."""
    head = getattr(getattr(model, "roi_head", model), "bbox_head", None)
    head = head[-1] if isinstance(head, nn.ModuleList) else head  # a cascade's last stage decides
    if not getattr(getattr(head, "loss_cls", None), "custom_cls_channels", False):
        try:
            if isinstance(head, BBoxHead) and type(head)._predict_by_feat_single is BBoxHead._predict_by_feat_single:
                tap: BoxTap = RoIBoxTap(model, head)
            else:
                tap = DenseBoxTap(model, head)
            with tap:
                if all("features" in sample.pred_instances for sample in trial()):
                    return tap
        except AttributeError, KeyError, NotImplementedError, RuntimeError, TypeError, ValueError:
            pass  # the head goes its own way. A fault of the model itself shows again under the general tap
    return GeneralBoxTap(model, head)
