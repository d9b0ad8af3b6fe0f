"""Checked sections of a config."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from ppal.errors import PpalError, unknown


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, name: str, values: Mapping[str, Any]) -> Self:
        """Check the config's section `name`, and word its first fault as one line."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            fault = error.errors()[0]
            key = ".".join(str(part) for part in fault["loc"] if part not in ("int", "str"))
            if fault["type"] == "extra_forbidden" and len(fault["loc"]) == 1:
                raise unknown(f"{name} setting", key, cls.model_fields) from error
            if fault["type"] == "missing":
                raise PpalError(f"{name}.{key} is not set") from error
            raise PpalError(f"{name}.{key}={fault['input']!r}: {fault['msg']}") from error
