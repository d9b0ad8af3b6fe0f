"""A dense head's stock post-processing, given only the priors that can pass it.

The stock code activates and sorts every score of every image. Here the whole batch is first cut, on its device, to each
level's `nms_pre` best priors above the threshold. The stock code then runs on those, on the host.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from mmcv.ops import nms
from mmdet.models.dense_heads import RPNHead
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from torch import Tensor


def can_shortlist(head: Any) -> bool:
    """Whether the head post-processes in the stock way."""

    def shares(stock: type) -> bool:
        methods = "predict", "predict_by_feat", "_predict_by_feat_single", "_bbox_post_process"
        return all(getattr(type(head), name, None) is getattr(stock, name) for name in methods)

    if not (shares(BaseDenseHead) or shares(RPNHead)) or getattr(head.loss_cls, "custom_cls_channels", False):
        return False
    return not getattr(head.prior_generator, "use_box_type", False) and "nms" in (head.test_cfg or {})


def shortlist(head: Any) -> None:
    """Give this head a faster `predict_by_feat`. It takes maps of any precision, and returns boxes on the host."""

    @lru_cache(4)
    def priors_for(sizes: tuple[torch.Size, ...]) -> tuple[Tensor, Tensor]:
        levels = head.prior_generator.grid_priors(sizes, device="cpu")
        return torch.cat(levels), torch.tensor([0, *map(len, levels)]).cumsum(0)

    @torch.no_grad()
    def predict_by_feat(
        cls_scores: list[Tensor],
        bbox_preds: list[Tensor],
        score_factors: list[Tensor] | None = None,
        batch_img_metas: Sequence[dict[str, Any]] = (),
        cfg: Any = None,
        rescale: bool = False,
        with_nms: bool = True,
    ) -> list[InstanceData]:
        cfg = with_early_stop(head.test_cfg if cfg is None else cfg)
        priors, starts = priors_for(tuple(level.shape[-2:] for level in cls_scores))
        outputs = [cls_scores, bbox_preds, *([score_factors] if score_factors else [])]
        widths = [head.cls_out_channels, head.bbox_coder.encode_size, 1][: len(outputs)]
        places, values = _best_priors(head, cfg, outputs, widths)
        edges = torch.arange(len(batch_img_metas))[:, None] * len(priors) + starts
        counts = torch.searchsorted(places, edges).diff().flatten().tolist()
        logits, deltas, *factors = (  # as (width, n, 1) maps, for each image and level
            part.contiguous().T[:, :, None].split(counts, 1) for part in values.split(widths, 1)
        )
        kept, levels = priors[places % len(priors)].split(counts), len(cls_scores)
        found = []
        for image, meta in enumerate(batch_img_metas):
            own = slice(image * levels, (image + 1) * levels)
            factor = factors[0][own] if factors else [None] * levels
            arguments = logits[own], deltas[own], factor, kept[own], meta, cfg, rescale, with_nms
            found.append(head._predict_by_feat_single(*arguments))
        return found

    head.predict_by_feat = predict_by_feat


def _best_priors(head: Any, cfg: Any, outputs: list[list[Tensor]], widths: list[int]) -> tuple[Tensor, Tensor]:
    """On the host: the rising places of the kept priors among all the batch's, and their outputs side by side."""
    limit, first = cfg.get("nms_pre", -1), 0
    places, values, scores = [], [], []
    for maps in zip(*outputs, strict=True):
        flat = [one.permute(0, 2, 3, 1).reshape(len(one), -1, width) for one, width in zip(maps, widths, strict=True)]
        best = flat[0].amax(2).float() if head.use_sigmoid_cls else flat[0].float().softmax(2)[..., :-1].amax(2)
        count = best.shape[1]
        rows = torch.arange(count, device=best.device).expand_as(best)
        if 0 < limit < count:
            rows = best.topk(limit, sorted=False).indices.sort().values
            best = best.gather(1, rows)
            flat = [one.gather(1, rows[:, :, None].expand(-1, -1, one.shape[2])) for one in flat]
        places.append(rows + first)
        values.append(torch.cat([one.float() for one in flat], 2))
        scores.append(best)
        first += count
    best = torch.cat(scores, 1).sigmoid() if head.use_sigmoid_cls else torch.cat(scores, 1)
    threshold = 0 if isinstance(head, RPNHead) else cfg.get("score_thr", 0)
    images, columns = (best > threshold - 1e-6).nonzero().unbind(1)  # the stock code has the last word
    kept_places, kept_values = images * first + torch.cat(places, 1)[images, columns], torch.cat(values, 1)
    return kept_places.cpu(), kept_values[images, columns].cpu()


def with_early_stop(config: Any) -> Any:
    """Settings for NMS on the host that give the same boxes, but stop at `max_per_img`."""
    plain = config.nms.get("type", "nms") == "nms" and "max_num" not in config.nms
    if not plain or config.get("max_per_img", -1) <= 0:
        return config
    early = {"type": _first_survivors, "wanted": config.max_per_img, "split_thr": 2**31}
    return ConfigDict({**config, "nms": {**config.nms, **early}})


def _first_survivors(boxes: Tensor, scores: Tensor, wanted: int, **options: Any) -> tuple[Tensor, Tensor]:
    """A box's fate depends on better boxes alone, so NMS may start on a few of the best."""
    order, count = scores.argsort(descending=True, stable=True), 2 * wanted
    while True:
        best = order[:count]
        detections, kept = nms(boxes[best], scores[best], **options)
        if len(kept) >= wanted or count >= len(order):
            return detections[:wanted], best[kept[:wanted]]
        count *= 3
