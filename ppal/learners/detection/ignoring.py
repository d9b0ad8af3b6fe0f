"""Where a class is not taught to be absent: in a crowd, and in a whole image that nobody checked for the class.

Both arrive as regions in a sample's `ignored_instances`. A prior or a RoI is in a region if its centre is, which holds
for every box that has an IoU above 0.5 with it. True boxes inside a region are learned as anywhere else. A batch with
no region gets the stock loss, untouched.

With sigmoid scores, those negatives give no gradient, though the logged loss still counts them. The same holds for a
score for any object, as in an RPN or YOLOX, for each class that has a true box in the training set. With a softmax, a
negative may be background or the ignored class, and SSD mines its hard negatives from that loss.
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

from ppal.defaults import MIN_SCORE

type Arguments = dict[str, Any]


@dataclass(frozen=True)
class Regions:
    """One image's regions, in the pixels of the network's input."""

    boxes: Tensor  # (R, 4)
    kinds: Tensor  # (R, 2C) one-hot: a crowd of each class, then each class unchecked
    size: tuple[int, int]  # the image's width and height, without the batch's padding

    def at(self, priors: Tensor) -> Tensor:
        """(..., 2C) the kinds of region that hold each of (..., 4) boxes or (..., 2) points."""
        centres = (priors[..., None, :2] + priors[..., None, -2:]) / 2
        centres = centres.minimum(centres.new_tensor(self.size) - 1).clamp(min=1)  # padding belongs to the edge
        boxes = self.boxes.to(centres.device)
        inside = ((centres >= boxes[:, :2]) & (centres <= boxes[:, 2:])).all(-1)
        return inside.float() @ self.kinds.to(centres.device).float() > 0


def never_lower(scores: Tensor, in_crowd: Tensor, spared: Tensor) -> Tensor:
    """(..., C) sigmoid `scores` that are not lowered where `spared`, nor `in_crowd` unless the prior is a positive.

    A negative's gradient is above zero and a positive's below, so this needs to know nothing of a head's assigner.
    """

    def mask(gradient: Tensor) -> Tensor:
        positive = (gradient < 0).any(-1, keepdim=True)
        return gradient.masked_fill((spared | (in_crowd & ~positive)) & (gradient > 0), 0)

    scores = scores.view_as(scores)
    if scores.requires_grad:
        scores.register_hook(mask)
    return scores


def as_background(logits: Tensor, labels: Tensor, in_crowd: Tensor, spared: Tensor) -> Tensor:
    """The same for (P, C + 1) softmax logits: the classes to ignore count as background, and get no gradient.

    A negative then costs -log(p(background) + p(ignored classes)).
    """
    own, negative = one_hot(labels, logits.shape[1]).bool().split([logits.shape[1] - 1, 1], 1)
    ignored = (spared | (in_crowd & negative)) & ~own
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
        keeps_untaught: the model knows the other classes from a checkpoint. Negatives alone would erase them, so they
            are lowered only where they would make a wrong pre-annotation.
    """

    def __init__(self, taught: Sequence[bool], crowds: bool, keeps_untaught: bool = False) -> None:
        self._taught, self._crowds = torch.tensor(taught), crowds
        self._keeps = keeps_untaught and not all(taught)
        self._regions: list[Regions] = []  # for each image of the batch; none if there is nothing to mask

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
        """Notes the regions. The stock code gets no unchecked frame, for which `ignore_iof_thr` drops all priors."""
        count, regions = len(self._taught), []
        _self, _inputs, name = arguments
        samples = arguments[name] = [sample.new() for sample in arguments[name]]
        for sample in samples:
            found, (height, width) = sample.ignored_instances, sample.img_shape[:2]
            is_crowd = found.labels < count
            sample.ignored_instances = found[is_crowd]
            found = found if self._crowds else found[~is_crowd]
            regions.append(Regions(get_box_tensor(found.bboxes), one_hot(found.labels, 2 * count), (width, height)))
        self._regions = regions if self._keeps or any(len(one.boxes) for one in regions) else []

    def _masks(self, kinds: Tensor, probs: Tensor) -> tuple[Tensor, Tensor]:
        """`in_crowd` and `spared`, for priors in these kinds of region and with these (..., C) probabilities."""
        in_crowd, spared = kinds.chunk(2, -1)
        if self._keeps:
            spared = spared | (~self._taught.to(probs.device) & (probs < MIN_SCORE))
        return in_crowd, spared

    def _sigmoid(self, scores: Tensor, kinds: Tensor) -> Tensor:
        return never_lower(scores, *self._masks(kinds, scores.detach().sigmoid()))

    def _softmax(self, logits: Tensor, labels: Tensor, kinds: Tensor) -> Tensor:
        return as_background(logits, labels, *self._masks(kinds, logits.detach().softmax(1)[:, :-1]))

    def _any_object(self, scores: Tensor, kinds: Tensor) -> Tensor:
        ignored = kinds[..., self._taught.repeat(2)].any(-1, keepdim=True)
        return never_lower(scores, ignored, ignored)

    def _on_maps(self, head: Any, arguments: Arguments) -> None:
        """A dense head, whose levels are (B, anchors × classes, H, W)."""
        for name in ("cls_scores", "objectnesses"):
            if not (self._regions and name in arguments):
                continue
            any_object = name == "objectnesses" or isinstance(head, RPNHead)
            mask, columns = (self._any_object, 1) if any_object else (self._sigmoid, len(self._taught))
            levels, masked = arguments[name], []
            grids = head.prior_generator.grid_priors([level.shape[2:] for level in levels], device=levels[0].device)
            for level, grid in zip(levels, grids, strict=True):
                cells = get_box_tensor(grid).unflatten(0, (*level.shape[2:], -1))[:, :, :1]  # anchors share a centre
                kinds = torch.stack([regions.at(cells) for regions in self._regions])
                scores = level.movedim(1, -1).unflatten(-1, (-1, columns))
                masked.append(mask(scores, kinds).flatten(-2).movedim(-1, 1))
            arguments[name] = masked

    def _on_queries(self, arguments: Arguments) -> None:
        """A DETR, whose boxes are (..., B, queries, 4) and start with their centre, as a share of the image."""
        for scores, boxes in (("all_layers_cls_scores", "all_layers_bbox_preds"), ("enc_cls_scores", "enc_bbox_preds")):
            if self._regions and arguments.get(scores) is not None:
                images = zip(self._regions, arguments[boxes][..., :2].detach().unbind(-3), strict=True)
                kinds = [regions.at(centres * centres.new_tensor(regions.size)) for regions, centres in images]
                arguments[scores] = self._sigmoid(arguments[scores], torch.stack(kinds, -3))

    def _on_ssd_image(self, arguments: Arguments) -> None:
        """SSD takes its images in turn, and mines its hard negatives from the masked loss."""
        if self._regions:
            kinds = self._regions.pop(0).at(arguments["anchor"])
            arguments["cls_score"] = self._softmax(arguments["cls_score"], arguments["labels"], kinds)

    def _on_rois(self, arguments: Arguments) -> None:
        logits, rois = arguments["cls_score"], arguments.get("rois")
        if self._regions and logits is not None and rois is not None:
            kinds = torch.cat([one.at(rois[rois[:, 0] == image, 1:]) for image, one in enumerate(self._regions)])
            arguments["cls_score"] = self._softmax(logits, arguments["labels"], kinds)
