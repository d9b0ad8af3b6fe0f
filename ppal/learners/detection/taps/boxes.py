"""Inference taps. While one is attached, each image's `pred_instances` gains `features`, and `probs` if it can."""

from collections.abc import Callable, Mapping, Set
from copy import deepcopy
from typing import Any

from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.roi_heads.bbox_heads import BBoxHead
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torchvision.ops import box_iou

from ppal.learners.detection.taps.base import Tap
from ppal.predictions import ProbsKind


class BoxTap(Tap):
    """What all inference taps share: the last batch's feature maps, and a second post-processing of its outputs."""

    probs_kind: ProbsKind = "sigmoid"
    has_probs = True
    columns: Set[str] = frozenset({"probs", "features"})  # those wanted. The exact taps can also count `overlaps`
    feature_width: int
    backbone_maps: tuple[Tensor, ...]
    pyramid_maps: tuple[Tensor, ...]

    def __init__(self, model: nn.Module, head: Any) -> None:
        super().__init__(model)
        self.head = head
        self._config_argument = "rcnn_test_cfg" if isinstance(head, BBoxHead) else "cfg"
        self._replay: Callable[[Mapping[str, Any]], list[InstanceData]] | None = None

    def _attach(self) -> None:
        self._undo.callback(self._forget)
        self._listen(self.model.backbone, lambda _, maps: setattr(self, "backbone_maps", maps))
        neck = getattr(self.model, "neck", None) or self.model.backbone
        self._listen(neck, lambda _, maps: setattr(self, "pyramid_maps", maps))
        if isinstance(self.head, BaseDenseHead | BBoxHead) and self.head_config() is not None:
            self._wrap(self.head, "predict_by_feat", self._on_post_process)

    def _forget(self) -> None:
        self.backbone_maps, self.pyramid_maps, self._replay = (), (), None

    def _complete(self, found: list[InstanceData]) -> None:
        """Add what is cheaper to get for a whole batch."""

    def head_config(self) -> Any:
        """The settings of the head's NMS, or None if it has none."""
        config = self.model.test_cfg or {}
        config = config.get("rcnn", config)
        return config if "nms" in config else None

    def _on_post_process(self, stock: Callable[..., Any], **arguments: Any) -> list[InstanceData]:
        def run(config: Mapping[str, Any] | None) -> list[InstanceData]:
            self._image = 0
            found = stock(**(arguments if config is None else {**arguments, self._config_argument: config}))
            self._complete(found)
            return found

        self._replay = run
        return run(None)

    def post_process_again(self, nms_iou: float | None, **limits: int | None) -> list[InstanceData] | None:
        """The last batch's detections under other NMS settings, with no second forward pass. None with no NMS."""
        if self._replay is None:
            return None
        config = deepcopy(self.head_config())
        config.update({name: limit for name, limit in limits.items() if limit is not None})
        config.nms.update({} if nms_iou is None else {"iou_threshold": nms_iou})
        return self._replay(config)


def count_overlaps(boxes: Tensor, candidates: Tensor) -> Tensor:
    """For each box, the candidates of any class that have an IoU of at least 0.5 with it. It is one of them."""
    return (box_iou(boxes, candidates) >= 0.5).sum(1).clamp(min=1)
