"""Decide which images are worth labelling.

The public names load on first use, so that `import ppal` stays instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ppal.errors import PpalError

if TYPE_CHECKING:
    from ppal.predictions import Predictions as Predictions
    from ppal.strategies import Context as Context
    from ppal.strategies import InstanceScorer as InstanceScorer
    from ppal.strategies import Needs as Needs
    from ppal.strategies import Picks as Picks
    from ppal.strategies import Scorer as Scorer
    from ppal.strategies import Selection as Selection
    from ppal.strategies import Selector as Selector
    from ppal.strategies import Strategy as Strategy
    from ppal.strategies import ccms_similarity as ccms_similarity
    from ppal.strategies import register as register
    from ppal.strategies import select as select

_STRATEGY_NAMES = (
    "Context InstanceScorer Needs Picks Scorer Selection Selector Strategy ccms_similarity register select"
)
_HOMES = {"Predictions": "ppal.predictions"} | dict.fromkeys(_STRATEGY_NAMES.split(), "ppal.strategies")

__all__ = ["PpalError"]
__all__ += list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ppal' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted(__all__)
