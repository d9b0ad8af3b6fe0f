"""Strategies by name."""

from collections.abc import Callable, Mapping
from typing import Any

from ppal.errors import PpalError, explained, unknown
from ppal.strategies.base import Scorer, Selector, Stage
from ppal.strategies.chain import Strategy
from ppal.strategies.pixels import on_pixels

_SCORERS: dict[str, type[Stage]] = {}
_SELECTORS: dict[str, type[Stage]] = {}
_CHAINS = {"ppal": "dcus+ccms"}
AUTO = {"detection": "fill-gaps", "classification": "fill-gaps", "segmentation": "coreset"}
"""What `auto` stands for in each task."""


def register[StageType: type[Stage]](name: str) -> Callable[[StageType], StageType]:
    """A class decorator that makes a `Scorer` or a `Selector` available as `name`, alone and in chains.

    For the command line, name the class's module in the config's `custom_imports`.

    Args:
        name: what to call it. It may hold no `+`, and may not be another module's name for a strategy.

    Example:
        >>> import ppal
        >>> pool = ppal.Predictions(["a", "b", "c"], [1, 2, 0], [0, 0, 1], [0.9, 0.5, 0.6], num_classes=2)
        >>> @ppal.register("crowded")
        ... class Crowded(ppal.Scorer):
        ...     def score(self, shard, context):
        ...         return shard.counts
        >>> ppal.select(pool, 1, "crowded").image_ids
        ['b']
    """

    def add(stage: StageType) -> StageType:
        if not issubclass(stage, Scorer | Selector):
            raise PpalError(f"{stage.__name__} must derive from ppal.Scorer or ppal.Selector")
        table = _SCORERS if issubclass(stage, Scorer) else _SELECTORS
        if "+" in name or name in {"auto", *_CHAINS} or table.get(name, stage).__module__ != stage.__module__:
            raise PpalError(f"cannot register {name!r}: the name is taken or holds a '+'")
        stage.name = name
        table[name] = stage
        return stage

    return add


def names() -> list[str]:
    """Every strategy that has a name of its own. Any `scorer+selector` is a strategy too."""
    return sorted({"auto", *_CHAINS, *_SCORERS, *_SELECTORS})


def resolve(name: str, task: str | None = None) -> str:
    """The strategy that `name` means for `task`, by default detection. Record this, since `auto` may change."""
    if name.strip() != "auto":
        return name
    if (task := task or "detection") not in AUTO:
        raise unknown("task", task, AUTO)
    return AUTO[task]


def create(name: str, options: Mapping[str, Any] | None = None, task: str | None = None) -> Strategy:
    """Build a strategy. `options` holds `expansion`, and each stage's arguments under the stage's name."""
    strategy = _named(resolve(name, task), dict(options or {}))
    return on_pixels(strategy) if task == "segmentation" else strategy


def _named(name: str, options: dict[str, Any]) -> Strategy:
    chain = {"expansion": options.pop("expansion")} if "expansion" in options else {}
    for key in options.keys() - {*_SCORERS, *_SELECTORS}:
        raise unknown("strategy option", key, ["expansion", *_SCORERS, *_SELECTORS])

    def build(kind: str, table: dict[str, type[Stage]], stage: str) -> Any:
        if stage not in table:
            raise unknown(kind, stage, table)
        with explained(f"bad options for {stage}"):
            return table[stage](**options.get(stage, {}))

    first, plus, second = (part.strip() for part in _CHAINS.get(name, name).partition("+"))
    if plus:
        return Strategy(build("scorer", _SCORERS, first), build("selector", _SELECTORS, second), **chain)
    if first in _SELECTORS:
        return Strategy(selector=build("selector", _SELECTORS, first))
    if first in _SCORERS:
        return Strategy(scorer=build("scorer", _SCORERS, first))
    raise unknown("strategy", name, names())
