"""The repairs that detectors need. Import this before anything imports mmdet or `mmcv.ops`."""

from ppal.learners.repairs import ops

COMPILED_OPS = ops.install()

from ppal.learners.repairs import resizing, ssd, voc  # noqa: E402, F401  (they import mmdet, which needs the ops)
