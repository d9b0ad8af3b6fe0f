"""Training on from a user's checkpoint without losing its weights: each class keeps its rows, and drift is bounded."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import Tensor, nn

from ppal.learners.engine.hooks import bare_model

PULL = 10  # the shares of the way back to the checkpoint add up to this over a training at the full learning rate
MOST_PULL = 0.1  # in one step, so that a very short training still learns
ADDONS = "addons."


@dataclass(frozen=True)
class ClassRows:
    """How a layer's rows go with C classes: `groups` runs of `before` other rows, C × `width` rows, and `after`."""

    groups: int = 1  # anchors
    width: int = 1  # 4 where each class has its own box
    before: int = 0  # YOLO's box and objectness
    after: int = 0  # a softmax's background

    def of(self, classes: Sequence[int], count: int, others: bool = True) -> Tensor:
        """The rows of some of `count` classes, and with `others` also those of no class."""
        rows = torch.arange(self.groups * (self.before + count * self.width + self.after)).view(self.groups, -1)
        before, own, after = rows.split([self.before, count * self.width, self.after], 1)
        own = own.unflatten(1, (count, self.width))[:, list(classes)].flatten(1)
        return (torch.cat([before, own, after], 1) if others else own).flatten()


@dataclass(frozen=True)
class KnownWeights:
    """A checkpoint's `weights` for the classes `known`, to be used by a model for `classes`."""

    weights: Mapping[str, Tensor]
    known: tuple[str, ...]
    classes: tuple[str, ...]
    layers: Mapping[str, ClassRows]  # the weights that have rows for each class

    def laid_over(self, own: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The weights for that model. Rows go by class name, and a new class's are taken from `own`."""
        if self.known == self.classes:
            return dict(self.weights)
        shared = [name for name in self.classes if name in self.known]
        weights = {key: value for key, value in self.weights.items() if not key.startswith(ADDONS)}
        for key, rows in self.layers.items():
            source, target = (rows.of([*map(side.index, shared)], len(side)) for side in (self.known, self.classes))
            weights[key] = own[key].detach().cpu().clone()
            weights[key][target] = self.weights[key][source].to(weights[key].dtype)
        return weights

    def as_teacher(self, own: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The weights with which that model predicts as the checkpoint does, and never a new class."""
        silent = {key: torch.full_like(own[key], -100 if own[key].ndim == 1 else 0) for key in self.layers}
        return self.laid_over(silent)


class KeepWeightsHook(Hook):
    """Starts from a checkpoint's weights if `loads`, and after each step pulls the model a little back towards them.

    This is weight decay towards the starting point (L2-SP; Li, Grandvalet and Davoine, ICML 2018), apart from the
    optimiser as in AdamW. Weights that the new labels do not keep pushing stay as they were. Batch norm keeps the
    checkpoint's statistics, and a class that is not among the `taught` keeps its rows exactly.
    """

    priority = "VERY_HIGH"  # before an average of the weights is loaded or updated, and before the rate changes

    def __init__(self, known: KnownWeights, taught: Set[int], loads: bool) -> None:
        self._known, self._loads = known, loads
        self._untaught = [at for at, name in enumerate(known.classes) if name in known.known and at not in taught]

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if self._loads and not runner._resume:
            checkpoint["state_dict"] = self._known.laid_over(bare_model(runner).state_dict())

    def before_train(self, runner: Runner) -> None:
        model, layers = bare_model(runner), self._known.layers
        weights = self._known.laid_over(model.state_dict())
        self._pulled, self._fixed = [], []
        for name, parameter in model.named_parameters():
            if name in layers:
                rows = layers[name].of(self._untaught, len(self._known.classes), others=False)
                self._fixed.append((parameter, rows.to(parameter.device), weights[name][rows].to(parameter)))
            elif parameter.requires_grad and name in weights and not name.startswith(ADDONS):
                self._pulled.append((parameter, weights[name].to(parameter)))
        modules = (one for name, one in model.named_modules() if not name.startswith(ADDONS))
        self._norms = [one for one in modules if isinstance(one, nn.modules.batchnorm._BatchNorm)]

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        for norm in self._norms:
            norm.eval()

    @torch.no_grad()
    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        group = max(runner.optim_wrapper.param_groups, key=lambda group: group["lr"])
        pace = group["lr"] / group["initial_lr"] if group.get("initial_lr") else 1
        for parameter, start in self._pulled:
            parameter.lerp_(start, min(pace * PULL / runner.max_iters, MOST_PULL))
        for parameter, rows, start in self._fixed:
            parameter[rows] = start
