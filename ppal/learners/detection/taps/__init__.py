"""Taps listen to a stock detector without changing what it computes. They wrap methods of one instance, for a time."""

from ppal.learners.detection.taps.boxes import BoxTap
from ppal.learners.detection.taps.general import choose_box_tap
from ppal.learners.detection.taps.positives import DenseTap, PositiveTap, choose_positive_tap

__all__ = ["BoxTap", "DenseTap", "PositiveTap", "choose_box_tap", "choose_positive_tap"]
