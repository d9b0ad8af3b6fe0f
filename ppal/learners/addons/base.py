"""What an add-on is, and what it is shown of the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, cast

from mmengine.logging import MessageHub
from torch import Tensor, nn, stack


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
    logits: Any = None  # (B, C); a segmenter's features and logits have two more axes after the first
    labels: Any = None  # (B,) for a classifier's labelled batch
    rows: Any = None  # (B,) where that batch's images are in the training set


class Addon(nn.Module):
    tasks: tuple[str, ...] = ("classification",)
    columns: tuple[str, ...] = ()  # the per-image columns that `predict` gives
    open_set = False  # it trains with a model of its own, which also learns the class "unknown"
    temperature = 1.0  # divides the logits in a classifier's own loss
    uses_unlabelled = False  # `losses` gets a batch of unlabelled inputs
    runs_model_on_unlabelled = False  # and the model's outputs on them

    def __init__(self, host: Host) -> None:
        super().__init__()

    def losses(self, labelled: Pass, unlabelled: Any) -> dict[str, Tensor]:
        """Terms to add to one step's loss. MMEngine sums those with "loss" in their name."""
        raise NotImplementedError

    def predict(self, batch: Pass) -> dict[str, Tensor]:
        return {}


class Addons(nn.ModuleDict):
    """A model's add-ons, by name."""

    def _all(self) -> list[Addon]:
        return cast(list[Addon], list(self.values()))

    @property
    def columns(self) -> set[str]:
        return {column for addon in self._all() for column in addon.columns}

    @property
    def uses_unlabelled(self) -> bool:
        return any(addon.uses_unlabelled for addon in self._all())

    @property
    def temperature(self) -> float:
        return prod(addon.temperature for addon in self._all())

    def unlabelled_pass(self, network: nn.Module, inputs: list[Tensor] | None) -> Pass | None:
        """What the add-ons are shown of a step's unlabelled inputs. The network runs on them only if one needs that."""
        if not inputs:
            return None
        runs = any(addon.runs_model_on_unlabelled for addon in self._all())
        return network(stack(inputs)) if runs else Pass([], inputs=stack(inputs))

    def losses(self, labelled: Pass, unlabelled: Pass | None) -> dict[str, Tensor]:
        return {name: loss for addon in self._all() for name, loss in addon.losses(labelled, unlabelled).items()}

    def predict(self, batch: Pass) -> dict[str, Tensor]:
        return {name: column for addon in self._all() for name, column in addon.predict(batch).items()}


def share_of_training_done() -> float:
    hub = MessageHub.get_current_instance()
    return hub.get_info("iter", 0) / hub.get_info("max_iters", 1)
