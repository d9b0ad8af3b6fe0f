"""Decide which images are worth labelling.

The public names load on first use, so that `import ppal` stays instant.
"""

from ppal.errors import PpalError
lazy from ppal.api.experiment import Experiment
lazy from ppal.api.project import Project
lazy from ppal.api.selection import select
lazy from ppal.learners import Predictor, Trainer
lazy from ppal.learners.registry import register_model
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
)

__all__ = [
    "Context",
    "Experiment",
    "InstanceScorer",
    "Needs",
    "Picks",
    "PpalError",
    "Predictions",
    "Predictor",
    "Project",
    "Scorer",
    "Selection",
    "Selector",
    "Strategy",
    "Trainer",
    "ccms_similarity",
    "register",
    "register_model",
    "select",
]
