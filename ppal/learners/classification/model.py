"""The classifier: a timm model, or nothing in place of a frozen one, and a head."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import timm
import torch
from mmengine.model import BaseModel
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ppal.errors import PpalError
from ppal.learners import addons
from ppal.learners.addons import Pass
from ppal.learners.classification.recipes import ModelSection


class Backbone(nn.Module):
    """A timm model without its classifier. It gives its last four stages, pooled, and then its embedding."""

    def __init__(self, section: ModelSection, bfloat16: bool) -> None:
        super().__init__()
        self._section, self._bfloat16 = section, bfloat16
        self.net: Any = self._create(pretrained=False)
        if section.small_stem:
            if not isinstance(self.net, timm.models.ResNet):
                raise PpalError(f"model.small_stem is for ResNets, and {section.backbone} is none")
            self.net.conv1 = nn.Conv2d(3, self.net.bn1.num_features, 3, padding=1, bias=False)
            self.net.maxpool = nn.Identity()

    def _create(self, pretrained: bool) -> nn.Module:
        return timm.create_model(self._section.backbone, pretrained, num_classes=0, **self._section.options)

    def load_pretrained(self) -> None:
        if self._section.pretrained:
            weights = self._create(pretrained=True).state_dict()
            new_stem = {key: value for key, value in self.net.state_dict().items() if key == "conv1.weight"}
            self.net.load_state_dict(weights | new_stem if self._section.small_stem else weights)

    def forward(self, images: Tensor) -> list[Tensor]:
        stages: list[Tensor] = []

        def listen(module: str, width: int) -> Any:
            def hook(_: nn.Module, __: Any, maps: Any) -> None:
                if isinstance(maps, Tensor) and maps.ndim > 2:  # (B, C, H, W), (B, H, W, C) or (B, tokens, C)
                    maps = maps.movedim(1, -1) if maps.ndim == 4 and maps.shape[1] == width else maps
                    stages.append(maps.flatten(1, -2).mean(1, dtype=torch.float32))

            return self.net.get_submodule(module).register_forward_hook(hook)

        with ExitStack() as stack, torch.autocast(images.device.type, torch.bfloat16, enabled=self._bfloat16):
            for stage in list(getattr(self.net, "feature_info", []))[-4:]:
                stack.enter_context(listen(stage["module"], stage["num_chs"]))
            embedding = self.net(images).float()
        return [*stages, embedding]


class Network(nn.Module):
    """Inputs to logits. With no backbone, the inputs are embeddings."""

    def __init__(self, backbone: Backbone | None, width: int, section: ModelSection, num_classes: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.hidden = nn.Sequential(nn.Linear(width, section.hidden), nn.ReLU()) if section.hidden else None
        self.dropout = nn.Dropout(section.dropout)
        self.fc = nn.Linear(section.hidden or width, num_classes)

    def forward(self, inputs: Tensor) -> Pass:
        *stages, embedding = self.backbone(inputs) if self.backbone else [inputs]
        features = self.hidden(embedding) if self.hidden else embedding
        stages = (stages or [embedding]) + ([features] if self.hidden else [])
        return Pass(stages, inputs=inputs, features=features, logits=self.fc(self.dropout(features)))

    def dropouts(self) -> list[nn.Module]:
        return [layer for layer in self.modules() if isinstance(layer, nn.modules.dropout._DropoutNd) and layer.p > 0]

    def sample_probs(self, batch: Pass, passes: int) -> Tensor:
        """(B, passes, C) with dropout on and batch norm frozen. If only the head has dropout, only it runs again."""
        layers = self.dropouts()
        for layer in layers:
            layer.train()
        if layers == [self.dropout]:
            logits = self.fc(self.dropout(batch.features[:, None].expand(-1, passes, -1)))
        else:
            logits = torch.stack([self(batch.inputs).logits for _ in range(passes)], 1)
        self.eval()
        return logits.softmax(2)


class Classifier(BaseModel):
    """A network and its add-ons, as MMEngine trains them. `input_shape` is one input's."""

    untaught: Sequence[int] = ()  # classes that it knows from a checkpoint, and of which training has no example

    def __init__(
        self,
        section: ModelSection,
        backbone: Backbone | None,
        input_shape: tuple[int, ...],
        num_classes: int,
        addon_options: Mapping[str, Mapping[str, Any]],
        pretrained: bool,
    ) -> None:
        super().__init__()
        self._pretrained = pretrained
        blank = torch.zeros(1, *input_shape)
        with torch.no_grad():
            width = backbone.eval()(blank)[-1].shape[1] if backbone else input_shape[0]
            self.network = Network(backbone, width, section, num_classes).eval()
            widths = [stage.shape[1] for stage in self.network(blank).stages]
        self.addons = addons.create(addon_options, addons.Host("classification", widths, self.network, input_shape))

    def init_weights(self) -> None:
        if self._pretrained and self.network.backbone:
            self.network.backbone.load_pretrained()

    def forward(
        self, inputs: Any, labels: Any, rows: Any, mode: str, unlabelled: Any = None, unchecked: Any = None
    ) -> dict[str, Tensor]:
        """One training step's losses. An image's `unchecked` classes are left out of its softmax."""
        batch: Pass = self.network(torch.stack(inputs))
        targets, rows = torch.tensor([labels, rows], device=batch.logits.device)
        logits, extra = batch.logits, {}
        if unchecked:
            logits = logits.masked_fill(torch.stack(unchecked).scatter(1, targets[:, None], False), -torch.inf)
        if self.untaught:
            # In the softmax they would only ever lose, and be erased. So a label need only just beat them.
            lead = logits.gather(1, targets[:, None]) - logits[:, self.untaught].amax(1, keepdim=True)
            extra["loss_untaught"] = (-lead).relu().mean()
            logits = logits.index_fill(1, targets.new_tensor(self.untaught), -torch.inf)
        losses = cross_entropy(logits / self.addons.temperature, targets, reduction="none")
        self.last_step = targets, losses.detach().neg().exp()
        labelled = replace(batch, losses=losses.detach(), labels=targets, rows=rows)
        others = self.addons.unlabelled_pass(self.network, unlabelled)
        return {"loss_class": losses.mean()} | extra | self.addons.losses(labelled, others)
