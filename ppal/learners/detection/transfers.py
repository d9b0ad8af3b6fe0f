"""Fewer waits between the host and a GPU.

Stock losses and post-processing read hundreds of small values from the device for each batch. Every read waits for the
GPU, and the wait is long when processes share it.
"""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.data_preprocessors import DetDataPreprocessor
from mmdet.models.utils import unpack_gt_instances
from mmdet.structures import DetDataSample
from torch import Tensor

HOST_LOSS_VALUES = 1_000_000  # of a head's outputs for one batch; past this, the GPU's arithmetic outweighs the waits


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """A copy to the device that does not wait for its queue."""
    if tensor.is_cpu and device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def upload_without_waiting(preprocessor: Any, labels_too: bool = True) -> bool:
    """Make the stock preprocessor queue its images. Returns whether `preprocessor` is one that this knows."""
    if type(preprocessor) is not DetDataPreprocessor or preprocessor.batch_augments:
        return False
    stock, reverse = preprocessor.cast_data, preprocessor._channel_conversion
    preprocessor._channel_conversion = False  # its list of channels would be uploaded for each image

    def cast(data: Any) -> Any:
        if not (isinstance(data, dict) and "inputs" in data):  # the stock method calls this for each part
            return stock(data)
        images = [upload(image, preprocessor.device) for image in data["inputs"]]
        samples = data.get("data_samples")
        return {
            "inputs": [image.flip(0) for image in images] if reverse else images,
            "data_samples": stock(samples) if labels_too else samples,
        }

    preprocessor.cast_data = cast
    return True


def small_losses_on_host(head: Any) -> None:
    """Run a dense head's stock loss on the host if its outputs are small. Its labels must arrive on the host."""

    def loss(maps: Sequence[Tensor], samples: list[DetDataSample]) -> dict[str, Any]:
        outputs = head(maps)
        if sum(level.numel() for levels in outputs for level in levels) <= HOST_LOSS_VALUES:
            outputs = _download(outputs)
        else:
            samples = [sample.to(maps[0].device, non_blocking=True) for sample in samples]
        truth, ignored, metas = unpack_gt_instances(samples)
        return head.loss_by_feat(*outputs, truth, metas, ignored)

    head.loss = loss


def _download(outputs: Sequence[Sequence[Tensor]]) -> list[list[Tensor]]:
    """All maps in one copy, through which the gradients return in one."""
    maps = [level.permute(0, 2, 3, 1) for levels in outputs for level in levels]
    parts = torch.cat([level.reshape(-1) for level in maps]).cpu().split([level.numel() for level in maps])
    copies = (part.view(level.shape).permute(0, 3, 1, 2) for part, level in zip(parts, maps, strict=True))
    return [[next(copies) for _ in levels] for levels in outputs]
