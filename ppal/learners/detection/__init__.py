"""Stock MMDetection detectors as learners. Importing this package makes MMDetection work without compiled ops."""

from ppal.learners.repairs import detectors  # noqa: F401  (before anything imports mmcv.ops)

# isort: split
from ppal.learners.detection.backbone import TimmBackbone
from ppal.learners.detection.hooks import BoxColumnsHook, ClassDifficultyHook
from ppal.learners.detection.learner import DetectionLearner

__all__ = ["BoxColumnsHook", "ClassDifficultyHook", "DetectionLearner", "TimmBackbone"]
