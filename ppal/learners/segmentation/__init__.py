"""Semantic segmentation on timm models."""

from ppal.learners.segmentation.learner import SegmentationLearner

__all__ = ["SegmentationLearner"]
