"""The `al` section of a config."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveInt

from ppal.learners import LearnerSettings


class Settings(LearnerSettings):
    """`docs/running.md` describes each setting."""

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
    target: Annotated[float, Field(gt=0, le=1)] | None = None
    target_metric: str | None = None
    keep_predictions: bool = False
