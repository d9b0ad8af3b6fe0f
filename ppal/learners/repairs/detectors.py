"""The repairs that detectors need. Import this before anything imports mmdet or `mmcv.ops`."""

import warnings

from ppal.learners.repairs import ops

COMPILED_OPS = ops.install()
warnings.filterwarnings("ignore", "DeprecationWarning: `num_anchors`")  # mmdet's own heads use it, and warn the user

from ppal.learners.repairs import resizing, ssd, voc  # noqa: E402, F401  (they import mmdet, which needs the ops)
