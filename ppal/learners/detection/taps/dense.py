"""The exact inference tap for dense heads."""

from collections.abc import Callable
from typing import Any

import torch
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torch.nn.functional import grid_sample
from torch.nn.utils.rnn import pad_sequence

from ppal.learners.detection.taps.boxes import BoxTap, count_overlaps
from ppal.learners.detection.transfers import upload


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
            boxes.overlaps = count_overlaps(boxes.corners, self._candidates)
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
