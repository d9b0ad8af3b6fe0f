"""Fixed batch norm, folded into the convolution before it. The parameters and checkpoints stay as they are."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves


def foldable(model: nn.Module, forward: Callable[[Tensor], Any], images: Tensor) -> dict[str, str]:
    """By name, each convolution whose output goes to one batch norm and nowhere else, with that batch norm."""
    calls: Counter[str] = Counter()
    made, fed = {}, {}  # by node of the autograd graph, which shows every use of a tensor

    def note(name: str, layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        calls[name] += 1
        if isinstance(layer, nn.Conv2d):
            made[output.grad_fn] = name
        else:
            fed[inputs[0].grad_fn] = name

    with ExitStack() as stack, torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(id, id):  # type: ignore[arg-type]
        for name, layer in model.named_modules():
            if type(layer) is nn.Conv2d or (type(layer) is nn.BatchNorm2d and layer.track_running_stats):
                stack.callback(layer.register_forward_hook(partial(note, name)).remove)
        waiting = [output.grad_fn for output in tree_leaves(forward(images.detach().requires_grad_()))]
    uses: Counter[Any] = Counter()
    while waiting:
        if (node := waiting.pop()) is not None:
            uses[node] += 1
            waiting += [before for before, _ in node.next_functions] if uses[node] == 1 else []
    pairs = [(made[node], norm) for node, norm in fed.items() if node in made and uses[node] == 1]
    return {convolution: norm for convolution, norm in pairs if calls[convolution] == calls[norm] == 1}


def fold(model: nn.Module, pairs: Mapping[str, str], for_training: bool = False) -> None:
    """Fold each of `pairs` for as long as its batch norm is in evaluation mode.

    For training, weights are folded at each step, so that gradients reach both layers. Otherwise all convolutions'
    weights are folded and cast once, until the next `load_state_dict`.
    """
    for name, layer in model.named_modules():
        norm = model.get_submodule(pairs[name]) if name in pairs else None
        if type(norm) is nn.BatchNorm2d:  # training may have a synchronised one in its place
            _fold_pair(layer, norm, for_training)
        elif type(layer) is nn.Conv2d and not for_training:
            _fold_pair(layer, None, for_training)


def _fold_pair(convolution: Any, norm: Any, for_training: bool) -> None:
    convolve = convolution._conv_forward

    def weights(dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
        weight, bias = convolution.weight, convolution.bias
        if norm:
            scale = (norm.running_var + norm.eps).rsqrt() * (norm.weight if norm.affine else 1)
            weight = weight * scale[:, None, None, None]
            bias = ((0 if bias is None else bias) - norm.running_mean) * scale + (norm.bias if norm.affine else 0)
        return weight.to(dtype), None if bias is None else bias.to(dtype)

    def folded(maps: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if norm and norm.training:
            return convolve(maps, weight, bias)
        kind = maps.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else weight.dtype
        return convolve(maps, *(weights if for_training or torch.is_grad_enabled() else kept)(dtype))

    kept = cache(weights)
    convolution._conv_forward = folded
    convolution.register_load_state_dict_post_hook(lambda *_: kept.cache_clear())
    if norm:
        normalise = norm.forward
        norm.forward = lambda maps: normalise(maps) if norm.training else maps
