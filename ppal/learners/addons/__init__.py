"""Training add-ons: modules and losses that train with a model, are saved with it, and may add columns."""

from collections.abc import Mapping
from typing import Any

from ppal.errors import PpalError, explained, unknown
from ppal.learners.addons.base import Addon, Addons, Host, Pass
from ppal.learners.addons.learning_loss import LearningLoss
from ppal.learners.addons.open_set import OpenSet
from ppal.learners.addons.semi_supervised import SemiSupervised
from ppal.learners.addons.vaal import VAAL

__all__ = ["COLUMNS", "OPEN_SET", "Addon", "Addons", "Host", "Pass", "create"]

_BY_NAME: dict[str, type[Addon]] = {
    "learning-loss": LearningLoss,
    "semi-supervised": SemiSupervised,
    "vaal": VAAL,
    "eoal": OpenSet,
}

COLUMNS = frozenset(column for addon in _BY_NAME.values() for column in addon.columns)
"""The columns that only an add-on supplies."""

OPEN_SET = frozenset(name for name, addon in _BY_NAME.items() if addon.open_set)


def create(options: Mapping[str, Mapping[str, Any]], host: Host) -> Addons:
    """Build the add-ons that `options` names, each with its own arguments."""
    addons = Addons()
    for name, arguments in sorted(options.items()):
        if name not in _BY_NAME:
            raise unknown("add-on", name, _BY_NAME)
        if host.task not in _BY_NAME[name].tasks:
            raise PpalError(f"the {name} add-on trains with {' or '.join(_BY_NAME[name].tasks)}, not {host.task}")
        with explained(f"bad options for the add-on {name}"):
            addons[name] = _BY_NAME[name](host, **arguments)
    return addons
