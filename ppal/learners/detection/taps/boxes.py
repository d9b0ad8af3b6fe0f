"""Inference taps. While one is attached, each image's `pred_instances` gains `features`, and `probs` if it can."""

from collections.abc import Callable, Mapping, Set
from copy import deepcopy
from typing import Any

import torch
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.layers import multiclass_nms
from mmdet.models.roi_heads.bbox_heads import BBoxHead
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torch.nn.functional import grid_sample
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import box_iou, roi_align

from ppal.learners.detection.shortlist import with_early_stop
from ppal.learners.detection.taps.base import Tap
from ppal.learners.detection.transfers import upload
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


class _Priors(Tensor):
    """One level's priors, which remember the rows that the head took from them."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    taken: Tensor | None = None

    def __getitem__(self, rows: Any) -> Tensor:
        self.taken = rows
        return self.as_subclass(Tensor)[rows]


class DenseBoxTap(BoxTap):
    """Follows each box through the stock top-k and NMS back to its prior, on its own level of the classifier."""

    description = "exact (dense head)"
    _maps: list[Tensor]
    _priors: list[Any]

    def __init__(self, model: nn.Module, head: Any) -> None:
        super().__init__(model, head)
        self.probs_kind = "sigmoid" if head.use_sigmoid_cls else "softmax+background"
        self._classifiers: list[int | None] = []  # for each level, a place in `_convolutions`

    def _attach(self) -> None:
        super()._attach()
        self._convolutions: list[tuple[Tensor, Tensor]] = []
        self._listen(self.model.backbone, lambda *_: self._convolutions.clear())
        priors = self.head.prior_generator.num_base_priors
        for layer in self.head.modules():
            if isinstance(layer, nn.Conv2d) and layer.out_channels / self.head.cls_out_channels in priors:
                self._listen(layer, lambda inputs, output: self._convolutions.append((inputs, output)))
        self._listen(self.head, self._on_forward)
        self._wrap(self.head, "_predict_by_feat_single", self._on_image)
        self._wrap(self.head, "_bbox_post_process", self._on_candidates)

    def _forget(self) -> None:
        super()._forget()
        self._convolutions, self._maps, self._priors = [], [], []

    def _on_forward(self, _: Any, outputs: tuple[list[Tensor], ...]) -> None:
        """The classifier of a level is the convolution that gave its scores. Its input is the level's feature map."""
        if not self._classifiers:
            later = iter(enumerate(self._convolutions))  # each level's search goes on from the last one's find
            self._classifiers = [
                next((at for at, (_, y) in later if y is scores or torch.equal(y.float(), scores.float())), None)
                for scores in outputs[0]
            ]
        self._maps = [self._convolutions[at][0] for at in self._classifiers if at is not None]
        if len(self._maps) < len(outputs[0]):
            raise NotImplementedError("the scores are not the output of a convolution")
        self._comparable = len({level.shape[1] for level in self._maps}) == 1  # SSD's levels are not
        self.feature_width = self._maps[0].shape[1] if self._comparable else self.head.cls_out_channels

    def _on_image(self, stock: Callable[..., Any], **arguments: Any) -> InstanceData:
        self._priors = [priors.as_subclass(_Priors) for priors in arguments["mlvl_priors"]]
        boxes = stock(**{**arguments, "mlvl_priors": self._priors})
        rows = boxes.pop("row")
        if "overlaps" in self.columns:
            boxes.overlaps = _overlaps(boxes.corners, self._candidates)
        if self.columns & {"probs", "features"}:
            logits = boxes.corners.new_empty(len(rows), self.head.cls_out_channels)
            for level in boxes.level.unique().tolist():
                here, scores = boxes.level == level, arguments["cls_score_list"][level]
                logits[here] = scores.permute(1, 2, 0).reshape(-1, logits.shape[1])[rows[here]].float()
            boxes.probs = logits.sigmoid() if self.probs_kind == "sigmoid" else logits.softmax(1)
        return boxes

    def _complete(self, found: list[InstanceData]) -> None:
        levels = [boxes.pop("level") for boxes in found]
        centres = [boxes.pop("corners").unflatten(1, (2, 2)).mean(1) for boxes in found]
        if "features" not in self.columns:
            return
        if self._comparable:
            features = _sample(self._maps, self.head.prior_generator.strides, levels, centres)
        else:
            features = [boxes.probs.sqrt() for boxes in found]
        for boxes, own in zip(found, features, strict=True):
            boxes.features = own

    def _on_candidates(self, stock: Callable[..., Any], **arguments: Any) -> InstanceData:
        """Tag the candidates before they are rescaled. The tags ride through the stock NMS."""
        candidates, taken = arguments["results"], [priors.taken for priors in self._priors]
        candidates.row = torch.cat(taken)
        candidates.level = torch.cat([torch.full_like(rows, level) for level, rows in enumerate(taken)])
        candidates.corners = self._candidates = get_box_tensor(candidates.bboxes).float().clone()
        return stock(**arguments)


def _overlaps(boxes: Tensor, candidates: Tensor) -> Tensor:
    """For each box, the candidates of any class that have an IoU of at least 0.5 with it. It is one of them."""
    return (box_iou(boxes, candidates) >= 0.5).sum(1).clamp(min=1)


def _sample(
    maps: list[Tensor], strides: list[tuple[int, int]], levels: list[Tensor], points: list[Tensor]
) -> list[Tensor]:
    """For each image, bilinear samples at (n, 2) x, y pixels of the network's input, each on its own level's map.

    A map spans its size times its stride, padding included, whatever the size of the image in it.
    """
    padded, device = pad_sequence(points, batch_first=True), maps[0].device
    if not padded.numel():
        return [padded.new_empty(0, maps[0].shape[1]) for _ in points]
    spans = padded.new_tensor([[one.shape[3] * x, one.shape[2] * y] for one, (x, y) in zip(maps, strides, strict=True)])
    grids = upload(2 * padded[None, :, None] / spans[:, None, None, None] - 1, device)
    samples = torch.cat(  # (B, D, levels, n)
        [
            grid_sample(one.float(), grid, padding_mode="border", align_corners=False)
            for one, grid in zip(maps, grids, strict=True)
        ],
        2,
    )
    chosen = upload(pad_sequence(levels, batch_first=True), device)[:, None, None].expand(-1, samples.shape[1], 1, -1)
    features = samples.gather(2, chosen)[:, :, 0].mT.contiguous().to(padded.device)
    return [image[: len(own)] for image, own in zip(features, points, strict=True)]


class RoIBoxTap(BoxTap):
    """Follows each box through NMS back to its RoI, and takes the feature that feeds the classifier."""

    description = "exact (RoI head)"
    probs_kind = "softmax+background"
    _features: Tensor
    _first: int  # the row of `_features` at which the current image starts

    def _attach(self) -> None:
        super()._attach()
        self.feature_width = self.head.fc_cls.in_features
        self._listen(self.head.fc_cls, lambda inputs, _: setattr(self, "_features", inputs))
        self._wrap(self.head, "_predict_by_feat_single", self._on_image)

    def _on_image(self, stock: Callable[..., Any], **arguments: Any) -> InstanceData:
        self._first = self._first if self._image else 0
        config, count = arguments["rcnn_test_cfg"], len(arguments["roi"])
        self._image += 1
        if not count:
            return stock(**arguments)
        config = with_early_stop(config) if arguments["roi"].is_cpu else config
        raw = stock(**{**arguments, "rcnn_test_cfg": None})  # with no settings, the head stops short of its NMS
        kept, labels, index = multiclass_nms(
            raw.bboxes, raw.scores, config.score_thr, config.nms, config.max_per_img, return_inds=True
        )
        rois = index // self.head.num_classes
        features = self._features[self._first + rois].float()
        self._first += count
        boxes = InstanceData(
            bboxes=kept[:, :4], scores=kept[:, 4], labels=labels, probs=raw.scores[rois], features=features
        )
        if "overlaps" in self.columns:
            by_class = raw.bboxes.unflatten(1, (-1, 4)).expand(count, self.head.num_classes, 4)
            boxes.overlaps = _overlaps(boxes.bboxes, by_class[raw.scores[:, :-1] > config.score_thr])
        return boxes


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
        except (AttributeError, KeyError, NotImplementedError, RuntimeError, TypeError, ValueError):
            pass  # the head goes its own way. A fault of the model itself shows again under the general tap
    return GeneralBoxTap(model, head)
