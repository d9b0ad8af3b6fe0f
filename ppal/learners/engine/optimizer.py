"""Cheaper optimiser steps, with the same results and the same checkpoints."""

from typing import Any

import torch
from mmengine.optim import OptimWrapper
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer

_NORMS_AT_ONCE = 10


def streamline(wrapper: Any) -> None:
    if type(wrapper) is not OptimWrapper:
        return
    if type(wrapper.optimizer) in (SGD, Adam, AdamW):  # these keep no state in their groups
        _step_equal_groups_together(wrapper.optimizer)
    if wrapper.clip_grad_kwargs and wrapper.grad_name == "grad_norm":
        _log_norms_in_batches(wrapper)


def _step_equal_groups_together(optimizer: Optimizer) -> None:
    """MMEngine makes a group of each parameter, which leaves the fused kernels nothing to fuse."""
    groups: list[dict[str, Any]] = []

    def merge(*_: Any) -> None:
        groups[:] = optimizer.param_groups
        settings: list[dict[str, Any]] = []
        members: list[list[Tensor]] = []
        for group in groups:
            if (own := {**group, "params": None}) not in settings:
                settings.append(own)
                members.append([])
            members[settings.index(own)] += group["params"]
        optimizer.param_groups[:] = [own | {"params": params} for own, params in zip(settings, members, strict=True)]

    def restore(*_: Any) -> None:
        optimizer.param_groups[:] = groups

    optimizer.register_step_pre_hook(merge)
    optimizer.register_step_post_hook(restore)


def _log_norms_in_batches(wrapper: OptimWrapper) -> None:
    """Reading the gradient's norm at each step would make the host wait for the backward pass."""
    clip, norms = wrapper.clip_func, []

    def clip_and_log(*args: Any, **kwargs: Any) -> None:
        norms.append(clip(*args, **kwargs))
        if len(norms) == _NORMS_AT_ONCE:
            for norm in torch.stack(norms).tolist():
                wrapper.message_hub.update_scalar("train/grad_norm", norm)
            norms.clear()

    wrapper.clip_func = clip_and_log
