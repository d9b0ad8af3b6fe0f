"""Training taps: the positive samples of the detector's own assigner, from which class difficulty comes."""

from collections.abc import Callable
from typing import Any

import torch
from mmdet.models.dense_heads import AnchorHead, ATSSHead, DDODHead, FCOSHead, SSDHead
from mmdet.models.roi_heads import StandardRoIHead
from mmdet.models.roi_heads.bbox_heads import BBoxHead
from mmdet.structures.bbox import bbox_overlaps, get_box_tensor
from torch import Tensor, nn

from ppal.learners.detection.taps.base import Tap


class PositiveTap(Tap):
    def __init__(self, model: nn.Module) -> None:
        super().__init__(model)
        self._found: list[tuple[Tensor, Tensor, Tensor]] = []

    def drain(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        """The positives since the last call, in groups: true class, its probability, and the decoded box's IoU."""
        found, self._found = self._found, []
        return found

    def _add(self, labels: Tensor, logits: Tensor, sigmoid: bool, boxes: Any, truth: Any) -> None:
        probs = logits.float().sigmoid() if sigmoid else logits.float().softmax(1)
        ious = bbox_overlaps(get_box_tensor(boxes).float(), get_box_tensor(truth).float(), is_aligned=True)
        self._found.append((labels, probs.gather(1, labels[:, None])[:, 0], ious))


class DenseTap(PositiveTap):
    """Dense heads assign one image after another, in `_get_targets_single`, over the priors of all levels."""

    _targets: list[tuple[Any, ...]]  # for each image of the batch

    def _attach(self) -> None:
        self.head = self.model.bbox_head
        self._wrap(self.head, "loss_by_feat", self._on_loss)
        self._wrap(self.head, "_get_targets_single", self._on_targets)

    def _on_loss(self, stock: Callable[..., Any], **arguments: Any) -> Any:
        self._outputs, self._targets = (arguments["cls_scores"], arguments["bbox_preds"]), []
        losses = stock(**arguments)
        with torch.no_grad():
            self._record()
        del self._outputs, self._targets
        return losses

    def _on_targets(self, stock: Callable[..., Any], **arguments: Any) -> Any:
        targets = stock(**arguments)
        if arguments.get("is_cls_assigner", True):  # DDOD assigns a second time, for regression
            self._assigned_on = arguments  # the priors in them are the same for all images
            self._targets.append(targets)
        return targets

    def _record(self) -> None:
        raise NotImplementedError

    def _positives(self) -> tuple[Tensor, ...]:
        """For each positive of the batch: its image, prior, true class, class logits and box regression."""
        labels = torch.stack([next(part for part in targets if part.dtype == torch.long) for targets in self._targets])
        images, priors = (labels < self.head.num_classes).nonzero().unbind(1)
        widths = self.head.cls_out_channels, self.head.bbox_coder.encode_size
        first, predicted = 0, [level.new_zeros(()) for level, *_ in self._outputs]
        for maps in zip(*self._outputs, strict=True):  # a level overwrites the priors from its first onwards
            views = [
                one.permute(0, 2, 3, 1).flatten(1, 2).unflatten(2, (-1, width))
                for one, width in zip(maps, widths, strict=True)
            ]
            _, cells, anchors, _ = views[0].shape
            own, reached = (priors - first).clamp(0, cells * anchors - 1), priors[:, None] >= first
            at = images, own // anchors, own % anchors
            predicted = [view[at].where(reached, old) for view, old in zip(views, predicted, strict=True)]
            first += cells * anchors
        return images, priors, labels[images, priors], *predicted


class AnchorTap(DenseTap):
    description = "the anchor assigner's positives"

    def _record(self) -> None:
        # The sampler's indices count only the anchors inside the image. The labels are mapped back to all of them.
        _, priors, labels, logits, deltas = self._positives()
        boxes = self.head.bbox_coder.decode(self._assigned_on["flat_anchors"][priors], deltas)
        samples = [targets[-1] for targets in self._targets]
        truth = torch.cat([get_box_tensor(sample.pos_gt_bboxes)[sample.pos_inds.argsort()] for sample in samples])
        self._add(labels, logits, self.head.use_sigmoid_cls, boxes, truth)


class PointTap(DenseTap):
    description = "the point assigner's positives"

    def _record(self) -> None:
        images, priors, labels, logits, distances = self._positives()
        if self.head.norm_on_bbox and self.head.training:  # it then predicts in strides
            sizes = labels.new_tensor(self._assigned_on["num_points_per_lvl"])
            distances = distances * distances.new_tensor(self.head.strides).repeat_interleave(sizes)[priors, None]
        true_distances = torch.stack([targets[1] for targets in self._targets])[images, priors]
        points, decode = self._assigned_on["points"][priors], self.head.bbox_coder.decode
        self._add(labels, logits, True, decode(points, distances), decode(points, true_distances))


class RoITap(PositiveTap):
    description = "the RoI sampler's positives"

    def _attach(self) -> None:
        self.head = self.model.roi_head.bbox_head
        self._wrap(self.head, "loss_and_target", self._on_loss)

    def _on_loss(self, stock: Callable[..., Any], **arguments: Any) -> Any:
        self._record(arguments)
        return stock(**arguments)

    def _record(self, arguments: dict[str, Any]) -> None:
        samples, rows, start = arguments["sampling_results"], [], 0
        for sample in samples:  # each image's RoIs are its positives, then its negatives
            rows.append(torch.arange(start, start + len(sample.pos_inds), device=sample.pos_inds.device))
            start += len(sample.pos_inds) + len(sample.neg_inds)

        # True boxes that were added as proposals would make every class look easy.
        proposed = (torch.cat([sample.pos_is_gt for sample in samples]) == 0).nonzero()[:, 0]
        labels, priors, truth = (
            torch.cat([get_box_tensor(getattr(sample, name)) for sample in samples]).detach()[proposed]
            for name in ("pos_gt_labels", "pos_priors", "pos_gt_bboxes")
        )
        at = torch.cat(rows)[proposed]
        deltas = arguments["bbox_pred"].detach().unflatten(1, (-1, self.head.bbox_coder.encode_size))
        boxes = self.head.bbox_coder.decode(priors, deltas[at, 0 if self.head.reg_class_agnostic else labels])
        self._add(labels, arguments["cls_score"].detach()[at], False, boxes, truth)


def choose_positive_tap(model: Any) -> PositiveTap | None:
    """The tap for this detector, or None if it computes its loss in a way that none of them knows."""

    def shares(owner: Any, stock: type, *methods: str) -> bool:
        return all(getattr(type(owner), method, None) is getattr(stock, method) for method in methods)

    if roi_head := getattr(model, "roi_head", None):
        head = getattr(roi_head, "bbox_head", None)
        known = shares(roi_head, StandardRoIHead, "loss", "bbox_loss") and shares(head, BBoxHead, "loss", "get_targets")
        return RoITap(model) if known and head and head.with_reg and not head.custom_cls_channels else None
    head = getattr(model, "bbox_head", None)
    if getattr(getattr(head, "loss_cls", None), "custom_cls_channels", False):
        return None
    methods = "loss", "loss_by_feat", "get_targets", "_get_targets_single"
    if any(shares(head, stock, *methods) for stock in (AnchorHead, SSDHead, ATSSHead, DDODHead)):
        return AnchorTap(model)
    return PointTap(model) if shares(head, FCOSHead, *methods) else None
