"""Query strategies: tables in, image ids out. No model, no files."""

from ppal.strategies import (  # noqa: F401  (they register themselves)
    ablations,
    confidence,
    coreset,
    coverage,
    disagreement,
    gaps,
    gradients,
    learned,
    openset,
    pal,
    random,
    uncertainty,
)
from ppal.strategies.api import select
from ppal.strategies.base import Context, Needs, Picks, Scorer, Selector
from ppal.strategies.ccms import ccms_similarity
from ppal.strategies.chain import Selection, Strategy
from ppal.strategies.instances import InstanceScorer
from ppal.strategies.registry import create, names, register, resolve

__all__ = [
    "Context",
    "InstanceScorer",
    "Needs",
    "Picks",
    "Scorer",
    "Selection",
    "Selector",
    "Strategy",
    "ccms_similarity",
    "create",
    "names",
    "register",
    "resolve",
    "select",
]
