"""Regions in which a class is not taught to be absent: a crowd, or a whole image that nobody checked for the class.

Both arrive in a sample's `ignored_instances`. A prior or a RoI is in a region if its centre is, which holds for every
box that has an IoU above 0.5 with it. True boxes inside a region are learned as anywhere else. A batch with no region
gets the stock loss, untouched.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, wraps
from inspect import signature
from typing import Any

import torch
from mmdet.models.dense_heads import DETRHead, RPNHead, SSDHead
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.roi_heads.bbox_heads import BBoxHead
from mmdet.structures.bbox import get_box_tensor
from torch import Tensor, nn
from torch.nn.functional import one_hot

type Arguments = dict[str, Any]


@dataclass(frozen=True)
class Regions:
    """One image's regions, in the pixels of the network's input."""

    boxes: Tensor  # (R, 4)
    classes: Tensor  # (R, C) one-hot
    size: tuple[int, int]  # the image's width and height, without the batch's padding

    def at(self, priors: Tensor) -> Tensor:
        """(P, C) whether each class is ignored at each of (P, 4) boxes or (P, 2) points."""
        centres = (priors[:, :2] + priors[:, -2:]) / 2
        centres = centres.minimum(centres.new_tensor(self.size) - 1).clamp(min=1)  # padding belongs to the edge
        boxes = self.boxes.to(centres.device)
        inside = ((centres[:, None] >= boxes[:, :2]) & (centres[:, None] <= boxes[:, 2:])).all(2)
        return inside.float() @ self.classes.to(centres.device).float() > 0


def never_lower(scores: Tensor, ignored: Tensor) -> Tensor:
    """Sigmoid `scores` that learn nothing from negatives where `ignored`.

    A negative's gradient is above zero and a positive's below, so this needs to know nothing of a head's assigner.
    """
    scores = scores.view_as(scores)
    if scores.requires_grad:
        scores.register_hook(lambda gradient: gradient.masked_fill(ignored & (gradient > 0), 0))
    return scores


def as_background(logits: Tensor, labels: Tensor, ignored: Tensor) -> Tensor:
    """(P, C + 1) softmax logits in which the (P, C) `ignored` classes count as background, and get no gradient.

    A negative then costs -log(p(background) + p(ignored classes)). A positive keeps its own class.
    """
    ignored = ignored & ~one_hot(labels, logits.shape[1])[:, :-1].bool()
    classes, background, lowest = logits[:, :-1], logits[:, -1:], torch.finfo(torch.float16).min
    merged = torch.cat([classes.detach().masked_fill(~ignored, lowest), background], 1).logsumexp(1, keepdim=True)
    return torch.cat([classes.masked_fill(ignored, lowest), merged], 1)


def _before(owner: Any, name: str, change: Callable[[Arguments], None]) -> None:
    """Let `change` edit the named arguments of each call of a method. An override that takes `*args` has its base's."""
    stock = getattr(owner, name)
    forms = (signature(vars(kind)[name]) for kind in type(owner).__mro__ if name in vars(kind))
    form = next(form for form in forms if all(one.kind != one.VAR_POSITIONAL for one in form.parameters.values()))

    @wraps(stock)
    def call(*args: Any, **kwargs: Any) -> Any:
        bound = form.bind(owner, *args, **kwargs)
        change(bound.arguments)
        return stock(*bound.args[1:], **bound.kwargs)

    setattr(owner, name, call)


class IgnoredRegions:
    """Masks a detector's classification losses.

    Args:
        taught: for each class, whether training has a true box of it. A score for "any object", such as an RPN's,
            heeds the regions of these alone, lest it be left with no negative at all.
        crowds: whether to ignore crowds. Unchecked classes always are.
    """

    def __init__(self, taught: Sequence[bool], crowds: bool) -> None:
        self._taught, self._crowds = torch.tensor(taught), crowds
        self._regions: list[Regions] = []  # for each image of the batch; none if it has no region at all

    def attach(self, model: nn.Module) -> None:
        _before(model, "loss", self._on_batch)
        for head in model.modules():
            sigmoid = getattr(getattr(head, "loss_cls", None), "use_sigmoid", False)
            if isinstance(head, SSDHead):
                _before(head, "loss_by_feat_single", self._on_ssd_image)
            elif isinstance(head, BBoxHead) and not (sigmoid or head.custom_cls_channels):
                _before(head, "loss", self._on_rois)
            elif isinstance(head, DETRHead) and sigmoid:
                _before(head, "loss_by_feat", self._on_queries)
            elif isinstance(head, BaseDenseHead) and sigmoid and hasattr(head, "prior_generator"):
                _before(head, "loss_by_feat", partial(self._on_maps, head))

    def _on_batch(self, arguments: Arguments) -> None:
        """Notes the regions. The stock code gets the crowds alone: with `ignore_iof_thr`, a frame drops all priors."""
        count, regions = len(self._taught), []
        _self, _inputs, name = arguments
        samples = arguments[name] = [sample.new() for sample in arguments[name]]
        for sample in samples:
            found, (height, width) = sample.ignored_instances, sample.img_shape[:2]
            is_crowd = found.labels < count
            sample.ignored_instances = found[is_crowd]
            found = found if self._crowds else found[~is_crowd]
            regions.append(Regions(get_box_tensor(found.bboxes), one_hot(found.labels % count, count), (width, height)))
        self._regions = regions if any(len(one.boxes) for one in regions) else []

    def _on_maps(self, head: Any, arguments: Arguments) -> None:
        """A dense head, whose levels are (B, anchors × classes, H, W)."""
        for name in ("cls_scores", "objectnesses"):
            if not (self._regions and name in arguments):
                continue
            levels, masked = arguments[name], []
            grids = head.prior_generator.grid_priors([level.shape[2:] for level in levels], device=levels[0].device)
            for level, grid in zip(levels, grids, strict=True):
                images, channels, height, width = level.shape
                cells = get_box_tensor(grid)[:: len(grid) // (height * width)]  # a cell's anchors share their centre
                ignored = torch.stack([regions.at(cells) for regions in self._regions])
                if name == "objectnesses" or isinstance(head, RPNHead):
                    ignored = ignored[..., self._taught].any(2, keepdim=True)
                ignored = ignored.mT.reshape(images, -1, height, width)
                masked.append(never_lower(level, ignored.repeat(1, channels // ignored.shape[1], 1, 1)))
            arguments[name] = masked

    def _on_queries(self, arguments: Arguments) -> None:
        """A DETR, whose boxes are (..., B, queries, 4) and start with their centre, as a share of the image."""
        for scores, boxes in (("all_layers_cls_scores", "all_layers_bbox_preds"), ("enc_cls_scores", "enc_bbox_preds")):
            if self._regions and arguments.get(scores) is not None:
                ignored = []
                for regions, centres in zip(self._regions, arguments[boxes][..., :2].detach().unbind(-3), strict=True):
                    points = centres.reshape(-1, 2) * centres.new_tensor(regions.size)
                    ignored.append(regions.at(points).unflatten(0, centres.shape[:-1]))
                arguments[scores] = never_lower(arguments[scores], torch.stack(ignored, -3))

    def _on_ssd_image(self, arguments: Arguments) -> None:
        """SSD takes its images in turn, and mines its hard negatives from the masked loss."""
        if self._regions:
            ignored = self._regions.pop(0).at(arguments["anchor"])
            arguments["cls_score"] = as_background(arguments["cls_score"], arguments["labels"], ignored)

    def _on_rois(self, arguments: Arguments) -> None:
        logits, rois = arguments["cls_score"], arguments.get("rois")
        if self._regions and logits is not None and rois is not None:
            ignored = torch.cat([one.at(rois[rois[:, 0] == image, 1:]) for image, one in enumerate(self._regions)])
            arguments["cls_score"] = as_background(logits, arguments["labels"], ignored)
