"""timm's models as MMDetection backbones, of which mmdet registers none."""

from collections.abc import Sequence
from typing import Any

import timm
from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor, nn


@MODELS.register_module()
class TimmBackbone(BaseModule):
    """The feature maps `out_indices` of any timm model that has `features_only`.

    Args:
        pretrained: fetch the model's weights in `init_weights`, as stock backbones do; so not when a checkpoint loads.
        frozen_stages: keep the layers up to this feature map as they are; -1 for none.
        norm_eval: keep batch norm's statistics as they are.
    """

    def __init__(
        self,
        model_name: str,
        out_indices: Sequence[int] = (1, 2, 3, 4),
        pretrained: bool = True,
        frozen_stages: int = -1,
        norm_eval: bool = True,
    ) -> None:
        super().__init__()
        self.model_name, self.out_indices = model_name, tuple(out_indices)
        self.pretrained, self.norm_eval = pretrained, norm_eval
        self.net: Any = self._create(pretrained=False)
        if frozen_stages >= 0:
            last = self.net.feature_info.info[frozen_stages]["module"]
            for name, layer in self.net.named_children():
                layer.requires_grad_(False)
                if name in (last, last.replace(".", "_"), last.partition(".")[0]):
                    break

    def _create(self, pretrained: bool) -> Any:
        return timm.create_model(self.model_name, pretrained, features_only=True, out_indices=self.out_indices)

    def init_weights(self) -> None:
        if self.pretrained:
            self.net.load_state_dict(self._create(pretrained=True).state_dict())

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.net(images))

    def train(self, mode: bool = True) -> TimmBackbone:
        super().train(mode)
        for layer in self.modules():
            if self.norm_eval and isinstance(layer, nn.modules.batchnorm._BatchNorm):
                layer.eval()
        return self
