"""Training add-ons on a stock detector."""

from typing import Any

import torch
from mmdet.structures import DetDataSample
from torch import Tensor

from ppal.learners.addons import Addons, Pass
from ppal.learners.detection.tables import pooled


def attach_addons(model: Any, addons: Addons) -> None:
    """Make `addons` part of the detector: in its weights and checkpoints, and with their losses beside its own."""
    model.addons = addons.to(next(model.parameters()).device)
    if not addons:
        return
    stock_loss, extract = model.loss, model.extract_feat

    def loss_from(maps: tuple[Tensor, ...], inputs: Tensor, samples: list[DetDataSample]) -> dict[str, Any]:
        model.extract_feat = lambda _: maps
        losses = stock_loss(inputs, samples)
        model.extract_feat = extract
        return losses

    def loss(inputs: Tensor, samples: list[DetDataSample]) -> dict[str, Any]:
        maps = model.extract_feat(inputs)
        losses = loss_from(maps, inputs, samples)
        with torch.no_grad():  # stock heads give only a batch's loss, so each image goes through the heads again alone
            each = [
                model.parse_losses(loss_from(tuple(level[at, None] for level in maps), inputs[at, None], [sample]))[0]
                for at, sample in enumerate(samples)
            ]
        return losses | addons.losses(Pass([pooled(level, samples) for level in maps], losses=torch.stack(each)), None)

    model.loss = loss
