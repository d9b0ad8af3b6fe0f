"""timm classifiers as learners."""

from ppal.learners.classification.learner import ClassificationLearner

__all__ = ["ClassificationLearner"]
