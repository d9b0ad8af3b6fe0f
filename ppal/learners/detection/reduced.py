"""A stock detector in bfloat16."""

from typing import Any

import torch
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.roi_heads.bbox_heads import BBoxHead
from torch import nn

from ppal.learners.engine.precision import channels_last, in_bfloat16, in_float32


def reduce_precision(model: Any, device: str, widen_maps: bool, widen_outputs: bool) -> None:
    """Run the backbone, neck and heads in bfloat16. The flags say which results their readers need in float32."""
    channels_last(model)
    for layer in model.modules():
        if device == "cpu" and isinstance(layer, nn.GroupNorm) and layer.num_channels < 8 * layer.num_groups:
            # The channels-last kernel vectorises within a group, and is five times slower on narrow ones.
            layer.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
            layer.register_forward_hook(lambda _, __, maps: maps.contiguous(memory_format=torch.channels_last))
    model.extract_feat = in_bfloat16(model.extract_feat, device, widen_maps)
    for head in [layer for layer in model.modules() if isinstance(layer, BaseDenseHead | BBoxHead)]:
        head.forward = in_bfloat16(head.forward, device, widen_outputs)
        for name, layer in head.named_children():
            if "reg" in name and isinstance(layer, nn.Conv2d | nn.Linear):  # 8 bits are too few for a box
                layer.forward = in_float32(layer.forward, device)  # type: ignore[method-assign]
