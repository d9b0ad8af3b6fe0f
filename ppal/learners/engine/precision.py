"""bfloat16 for the heavy parts of a network, where the hardware has it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only


def uses_bfloat16(precision: str, device: str) -> bool:
    if precision != "auto":
        return precision == "bfloat16"
    if device == "cpu":
        return bool(torch.cpu._is_avx512_bf16_supported())
    return torch.cuda.is_bf16_supported(including_emulation=False)


def channels_last(model: nn.Module) -> None:
    """Lay out the convolutions as the bfloat16 kernels want them. Their outputs follow."""
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            layer.to(memory_format=torch.channels_last)


def _float32(values: Any) -> Any:
    return tree_map_only(Tensor, lambda tensor: tensor.float() if tensor.is_floating_point() else tensor, values)


def in_bfloat16(function: Callable[..., Any], device: str, widen: bool = True) -> Callable[..., Any]:
    """`function` under autocast. With `widen` it returns float32, for losses, decoding and NMS."""

    def wrapped(*args: Any, **kwargs: Any) -> Any:
        with torch.autocast(torch.device(device).type, torch.bfloat16):
            results = function(*args, **kwargs)
        return _float32(results) if widen else results

    return wrapped


def in_float32(function: Callable[..., Any], device: str) -> Callable[..., Any]:
    """`function` exempt from an autocast around it."""

    def wrapped(*args: Any, **kwargs: Any) -> Any:
        with torch.autocast(torch.device(device).type, enabled=False):
            return function(*_float32(args), **kwargs)

    return wrapped
