"""The `al` section of a config."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeInt, ValidationError

from ppal.errors import PpalError, unknown
from ppal.learners import LearnerSettings


class Settings(LearnerSettings):
    """`docs/running.md` describes each setting."""

    data: Path
    val_data: Path | None = None
    holdout: Annotated[float, Field(gt=0, lt=1)] | None = None
    strategy: str = "ppal"
    strategy_options: dict[str, Any] = Field(default_factory=dict)
    initial: int | str = "10%"
    unlabelled: Path | None = None
    budget: int | str = "5%"
    rounds: NonNegativeInt = 3
    warm_start: bool = False
    checkpoint: Path | None = None
    target: Annotated[float, Field(gt=0, le=1)] | None = None
    target_metric: str | None = None
    keep_predictions: bool = False

    @classmethod
    def parse(cls, section: Mapping[str, Any]) -> Self:
        if not section.get("data"):
            raise PpalError("no data set: pass --data, or set al.data in the config")
        try:
            return cls.model_validate(section)
        except ValidationError as error:
            fault = error.errors()[0]
            name = ".".join(str(part) for part in fault["loc"] if part not in ("int", "str"))
            if fault["type"] == "extra_forbidden" and len(fault["loc"]) == 1:
                raise unknown("al setting", name, cls.model_fields) from error
            raise PpalError(f"al.{name}={fault['input']!r}: {fault['msg']}") from error
