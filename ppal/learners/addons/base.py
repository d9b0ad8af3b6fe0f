"""What an add-on is, and what it is shown of the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from mmengine.logging import MessageHub
from torch import Tensor, nn


@dataclass(frozen=True)
class Host:
    """The model that an add-on trains with. A detector has only the first two."""

    task: str
    widths: Sequence[int]  # of `Pass.stages`
    network: Any = None  # maps inputs to a `Pass`, and has a last layer `fc`
    input_shape: tuple[int, ...] = ()


@dataclass(frozen=True)
class Pass:
    """A batch of B images after the forward pass. A detector gives only `stages` and `losses`."""

    stages: list[Tensor]  # (B, width) each: a classifier's stages or a detector's pyramid levels, pooled
    losses: Any = None  # (B,) the task's loss, detached; only for a labelled batch in training
    inputs: Any = None
    features: Any = None  # (B, D) the input of the last layer
    logits: Any = None  # (B, C)


class Addon(nn.Module):
    tasks: tuple[str, ...] = ("classification",)
    column: str | None = None  # the per-image column that `predict` gives
    uses_unlabelled = False  # `losses` gets a batch of unlabelled inputs
    runs_model_on_unlabelled = False  # and the model's outputs on them

    def __init__(self, host: Host) -> None:
        super().__init__()

    def losses(self, labelled: Pass, unlabelled: Any) -> dict[str, Tensor]:
        """Terms to add to one step's loss. MMEngine sums those with "loss" in their name."""
        raise NotImplementedError

    def predict(self, batch: Pass) -> Tensor:
        raise NotImplementedError


class Addons(nn.ModuleDict):
    """A model's add-ons, by name."""

    def _all(self) -> list[Addon]:
        return cast(list[Addon], list(self.values()))

    @property
    def columns(self) -> set[str]:
        return {addon.column for addon in self._all() if addon.column}

    @property
    def uses_unlabelled(self) -> bool:
        return any(addon.uses_unlabelled for addon in self._all())

    @property
    def runs_model_on_unlabelled(self) -> bool:
        return any(addon.runs_model_on_unlabelled for addon in self._all())

    def losses(self, labelled: Pass, unlabelled: Pass | None) -> dict[str, Tensor]:
        return {name: loss for addon in self._all() for name, loss in addon.losses(labelled, unlabelled).items()}

    def predict(self, batch: Pass) -> dict[str, Tensor]:
        return {addon.column: addon.predict(batch) for addon in self._all() if addon.column}


def share_of_training_done() -> float:
    hub = MessageHub.get_current_instance()
    return hub.get_info("iter", 0) / hub.get_info("max_iters", 1)
