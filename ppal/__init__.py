"""Decide which images are worth labelling.

The public names load on first use, so that `import ppal` stays instant.
"""

from ppal.errors import PpalError
lazy from ppal.api.project import Project
lazy from ppal.predictions import Predictions
lazy from ppal.strategies import (
    Context,
    InstanceScorer,
    Needs,
    Picks,
    Scorer,
    Selection,
    Selector,
    Strategy,
    ccms_similarity,
    register,
    select,
)

__all__ = [
    "Context",
    "InstanceScorer",
    "Needs",
    "Picks",
    "PpalError",
    "Predictions",
    "Project",
    "Scorer",
    "Selection",
    "Selector",
    "Strategy",
    "ccms_similarity",
    "register",
    "select",
]
