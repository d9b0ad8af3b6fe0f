"""Learners train a model and turn images into `Predictions`. Importing this package imports no model code."""

from ppal.learners.protocol import TASK_COLUMNS, Evaluation, Learner, LearnerSettings, Request, Training

__all__ = ["TASK_COLUMNS", "Evaluation", "Learner", "LearnerSettings", "Request", "Training"]
