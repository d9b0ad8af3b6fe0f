"""Models as plugs: each family trains on labels, and turns images into `Predictions`. This imports no model code."""

from ppal.learners.plugs import Predictor, Trainer
from ppal.learners.protocol import TASK_COLUMNS, Evaluation, LearnerSettings, Request, Training

__all__ = ["TASK_COLUMNS", "Evaluation", "LearnerSettings", "Predictor", "Request", "Trainer", "Training"]
