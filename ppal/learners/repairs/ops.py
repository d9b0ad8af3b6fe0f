"""mmcv's ops from torchvision.

mmcv-lite ships `mmcv.ops` without the extension `mmcv._ext` behind it, so mmdet cannot even be imported. A stand-in
lets the import through, and the entry points that detectors call are pointed at torchvision and at plain torch.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from typing import Any

import torch
import torchvision.ops as tv
from torch import Tensor
from torch.nn.modules.utils import _pair

from ppal.errors import PpalError
from ppal.learners.repairs import interpolation

Size = int | tuple[int, int]


def unavailable(op: str) -> PpalError:
    return PpalError(
        f"the op {op} needs compiled mmcv. Replace mmcv-lite with it: pip uninstall mmcv-lite, then "
        "pip install mmcv==2.1.0 --no-build-isolation (this needs a compiler)"
    )


def _missing(name: str) -> Callable[..., None]:
    if name.startswith("__"):
        raise AttributeError(name)

    def fail(*args: Any, **kwargs: Any) -> None:
        raise unavailable(name)

    return fail


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    """With `offset` 1, a box includes its last row and column."""
    if offset:
        boxes = boxes + boxes.new_tensor([0, 0, offset, offset])
    return tv.nms(boxes.float(), scores.float(), iou_threshold)


def roi_align(
    input: Tensor,
    rois: Tensor,
    output_size: Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    pool_mode: str = "avg",
    aligned: bool = True,
) -> Tensor:
    if pool_mode != "avg":
        raise unavailable(f"roi_align with pool_mode={pool_mode!r}")
    # torchvision's backward has no bfloat16 on a CPU, and a box of NaN, as in a diverging run, crashes the process.
    rois = rois.float().nan_to_num(0, 0, 0)
    op = interpolation.roi_align if interpolation.suits(input) and len(rois) else tv.roi_align
    return op(input.float(), rois, _pair(output_size), spatial_scale, sampling_ratio, aligned).to(input.dtype)


def modulated_deform_conv2d(
    input: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size = 0,
    dilation: Size = 1,
    groups: int = 1,
    deform_groups: int = 1,
) -> Tensor:
    """torchvision tells both numbers of groups from the shapes."""
    mask = None if mask is None else mask.float()
    geometry = _pair(stride), _pair(padding), _pair(dilation)
    if interpolation.suits(input) and weight.shape[1] == input.shape[1] and offset.shape[1] == 2 * weight[0, 0].numel():
        return interpolation.deform_conv2d(input, offset, weight, bias, *geometry, mask)
    with torch.autocast(input.device.type, enabled=False):
        return tv.deform_conv2d(input.float(), offset.float(), weight, bias, *geometry, mask).to(input.dtype)


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: Size = 1,
    padding: Size = 0,
    dilation: Size = 1,
    groups: int = 1,
    deform_groups: int = 1,
    bias: bool = False,
    im2col_step: int = 32,
) -> Tensor:
    return modulated_deform_conv2d(input, offset, None, weight, None, stride, padding, dilation)


def sigmoid_focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Logits (N, C) against classes (N,), where C is the background. mmdet calls this on CUDA only."""
    positive = target[:, None] == torch.arange(input.shape[1], device=input.device)
    loss = tv.sigmoid_focal_loss(input.float(), positive.float(), alpha, gamma)
    if weight is not None:
        loss = loss * torch.cat([weight, weight.new_ones(1)])[target, None]
    return loss if reduction == "none" else loss.sum() / (len(input) if reduction == "mean" else 1)


def multi_scale_deformable_attention(
    value: Tensor, shapes: Tensor, level_starts: Tensor, locations: Tensor, weights: Tensor, im2col_step: int
) -> Tensor:
    """mmcv's own plain-torch form, which it otherwise uses only on a CPU."""
    module = import_module("mmcv.ops.multi_scale_deform_attn")
    return module.multi_scale_deformable_attn_pytorch(value, shapes, locations, weights)


def install() -> bool:
    """Supply the ops unless mmcv has its own. Returns whether it has."""
    if find_spec("mmcv._ext"):
        return True
    stand_in = module_from_spec(ModuleSpec("mmcv._ext", None))
    vars(stand_in).update(__getattr__=_missing, nms=nms)
    sys.modules["mmcv._ext"] = stand_in
    package = import_module("mmcv.ops")
    for module_name, function_class, op in (
        ("roi_align", "RoIAlignFunction", roi_align),
        ("deform_conv", "DeformConv2dFunction", deform_conv2d),
        ("modulated_deform_conv", "ModulatedDeformConv2dFunction", modulated_deform_conv2d),
        ("focal_loss", "SigmoidFocalLossFunction", sigmoid_focal_loss),
        ("multi_scale_deform_attn", "MultiScaleDeformableAttnFunction", multi_scale_deformable_attention),
    ):
        module = import_module(f"mmcv.ops.{module_name}")
        getattr(module, function_class).apply = op
        if hasattr(module, op.__name__):  # `op = Function.apply`, bound at import
            setattr(module, op.__name__, op)
            setattr(package, op.__name__, op)
    return False
