"""Taps listen to a stock detector without changing what it computes. They wrap methods of one instance, for a time.

A box's feature is, for a dense head, the classifier's input map on the box's own level, sampled at its centre; for SSD,
whose levels differ in width, the square roots of its probabilities; for a RoI head, the feature that feeds the
classifier; and for any other, the final box RoI-aligned on each level of the neck. An exact tap also gives `overlaps`:
how many of the candidates that entered NMS, of any class and itself included, have an IoU of at least 0.5 with a box.
"""

from ppal.learners.detection.taps.boxes import BoxTap
from ppal.learners.detection.taps.general import choose_box_tap
from ppal.learners.detection.taps.positives import DenseTap, PositiveTap, choose_positive_tap

__all__ = ["BoxTap", "DenseTap", "PositiveTap", "choose_box_tap", "choose_positive_tap"]
