"""The segmenter: a timm model's feature maps, summed from the top down, under a linear classifier."""

from collections.abc import Mapping, Sequence
from math import gcd
from typing import Any

import timm
import torch
from mmengine.model import BaseModel
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, interpolate

from ppal.datasets import IGNORED
from ppal.learners import addons
from ppal.learners.addons import Pass
from ppal.learners.segmentation.recipes import ModelSection


def at_size(logits: Tensor, shape: Sequence[int]) -> Tensor:
    """(B, h, w, C) logits as (B, C, H, W)."""
    return interpolate(logits.permute(0, 3, 1, 2), tuple(shape), mode="bilinear")


def pixel_loss(logits: Tensor, masks: Tensor, balance: float = 0) -> Tensor:
    """The mean cross-entropy of the pixels that are not ignored; 0 with none.

    A pixel weighs n^−balance, where its class has n pixels in the batch, and n is at least a thousandth of them all.
    """
    counts = torch.bincount(masks.flatten(), minlength=IGNORED + 1)[: logits.shape[1]].float()
    weights = counts.clamp(min=counts.sum() / 1000).clamp(min=1).pow(-balance)
    total = cross_entropy(logits, masks.long(), weights, ignore_index=IGNORED, reduction="sum")
    return total / (weights @ counts).clamp(min=1e-9)


def _create(section: ModelSection, pretrained: bool) -> Any:
    options = {"out_indices": (-4, -3, -2, -1)} | section.options
    return timm.create_model(section.backbone, pretrained, features_only=True, **options)


class Network(nn.Module):
    """Bytes to a `Pass` whose features and logits are (B, h, w, ...), on the grid of the backbone's finest map."""

    mean: Tensor
    std: Tensor

    def __init__(self, section: ModelSection, num_classes: int, bfloat16: bool) -> None:
        super().__init__()
        self._bfloat16, width = bfloat16, section.width
        self.backbone = _create(section, pretrained=False)
        self._channels_come_last = str(getattr(self.backbone, "output_fmt", "")).endswith("NHWC")
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(self.backbone.pretrained_cfg[name])[:, None, None], False)
        self.lateral = nn.ModuleList(nn.Conv2d(wide, width, 1) for wide in self.backbone.feature_info.channels())
        self.fuse = nn.Sequential(nn.Conv2d(width, width, 3, padding=1), nn.GroupNorm(gcd(8, width), width), nn.ReLU())
        self.fc = nn.Linear(width, num_classes)

    def forward(self, inputs: Tensor) -> Pass:
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=self._bfloat16):
            maps = self.backbone((inputs - self.mean) / self.std)
            maps = [level.permute(0, 3, 1, 2) for level in maps] if self._channels_come_last else maps
            *finer, summed = (layer(level) for layer, level in zip(self.lateral, maps, strict=True))
            for level in reversed(finer):
                summed = level + interpolate(summed, level.shape[2:], mode="bilinear")
            features = self.fuse(summed).float().permute(0, 2, 3, 1)
        embedding = maps[-1].mean((2, 3), dtype=torch.float32)
        return Pass([embedding], inputs=inputs, features=features, logits=self.fc(features))


class Segmenter(BaseModel):
    """A network and its add-ons, as MMEngine trains them."""

    def __init__(
        self,
        section: ModelSection,
        num_classes: int,
        addon_options: Mapping[str, Mapping[str, Any]],
        bfloat16: bool,
        pretrained: bool,
    ) -> None:
        super().__init__()
        self._section, self._pretrained = section, pretrained and section.pretrained
        self.network = Network(section, num_classes, bfloat16)
        self.addons = addons.create(addon_options, addons.Host("segmentation", (), self.network))

    def init_weights(self) -> None:
        if self._pretrained:
            self.network.backbone.load_state_dict(_create(self._section, pretrained=True).state_dict())

    def forward(self, inputs: Any, labels: Any, mode: str, unlabelled: Any = None) -> dict[str, Tensor]:
        """One training step's losses."""
        batch, masks = self.network(torch.stack(inputs)), torch.stack(labels)
        loss = pixel_loss(at_size(batch.logits, masks.shape[1:]), masks, self._section.balance)
        return {"loss_pixels": loss} | self.addons.losses(batch, self.addons.unlabelled_pass(self.network, unlabelled))
