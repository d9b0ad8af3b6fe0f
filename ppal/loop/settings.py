"""The `al` section of a config."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from ppal.errors import PpalError
from ppal.learners import LearnerSettings
from ppal.progress import Progress

# What may change between the sittings of one run. Files are compared by their content, so they may move.
FREE_KEYS = re.compile(
    r"al\.(data|val_data|unlabelled|rounds|target|target_metric|checkpoint_seconds|keep_predictions|embedding_cache)$"
    r"|(work_dir|visualizer|vis_backends|log_level|log_processor|default_hooks\.logger|env_cfg)\b"
    r"|\w+_dataloader\.(num_workers|persistent_workers)$"
)

_OF_AN_EXPERIMENT = ("data", "initial", "unlabelled", "rounds", "ignore", "known")
_OF_A_CURVE = ("val_data", "holdout", "target", "target_metric")
_OF_TRAINING = ("warm_start", "flip", "ignore_crowds", "min_epoch_steps", "checkpoint_seconds", "metric", "addons")
_OF_A_FIRST_BATCH = ("initial_strategy", "initial_options")


class Settings(LearnerSettings):
    """`docs/settings.md` describes each setting."""

    data: Path = Path()
    val_data: Path | None = None
    holdout: Annotated[float, Field(gt=0, lt=1)] | None = None
    ignore: Annotated[int, Field(ge=0, le=255)] | None = None
    strategy: str = "auto"
    strategy_options: dict[str, Any] = Field(default_factory=dict)
    initial: int | str = "10%"
    initial_strategy: str = "random"
    initial_options: dict[str, Any] = Field(default_factory=dict)
    known: list[str] | str | None = None
    unlabelled: Path | None = None
    budget: int | str = "5%"
    rounds: NonNegativeInt = 3
    subset: PositiveInt | None = None
    warm_start: bool | None = None  # None: only for a strategy that compares with the last round's model
    checkpoint: Path | None = None
    predictions: Path | None = None
    index: Path | None = None
    target: Annotated[float, Field(gt=0, le=1)] | None = None
    target_metric: str | None = None
    keep_predictions: bool = False


def settings_for(
    use: Literal["project", "selection"], config: Any, options: Mapping[str, Any], progress: Progress
) -> Settings:
    """The settings outside an experiment. One that has no meaning there is refused if it is among the `options`.

    A config may serve an experiment too, so there such a setting is named and taken out. What says how a given model
    was trained is no news to a selection.
    """
    unused: tuple[str, ...] = (
        _OF_AN_EXPERIMENT if use == "project" else (*_OF_AN_EXPERIMENT, *_OF_A_CURVE, *_OF_A_FIRST_BATCH)
    )
    refused = unused if use == "project" else (*unused, *_OF_TRAINING)
    for key in options:
        if key.startswith("al.") and key.split(".")[1] in refused:
            raise PpalError(f"{key} has no meaning in a {use}; leave it out")
    section = config.setdefault("al", {})
    Settings.parse("al", section)
    if "data" in section:  # then these are that data set's too
        unused += tuple(name for name in ("val_data", "holdout") if f"al.{name}" not in options)
    if dropped := [name for name in dict.fromkeys(unused) if config.al.pop(name, None) is not None]:
        progress.note(f"A {use} does not use these settings of the config: {', '.join(f'al.{n}' for n in dropped)}")
    return Settings.parse("al", config.al)
