"""Overrides of a config, by dotted key."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any


def as_options(options: Mapping[str, Any] | None, **settings: Any) -> dict[str, Any]:
    """`options`, with those of `settings` that are given in the section `al`. A config holds paths as text."""
    merged = {**(options or {}), **{f"al.{name}": value for name, value in settings.items() if value is not None}}
    return {key: str(value) if isinstance(value, PurePath) else value for key, value in merged.items()}
