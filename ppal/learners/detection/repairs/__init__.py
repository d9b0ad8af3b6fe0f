"""Repairs to mmcv-lite 2.1.0 and mmdet 3.3.0, applied on import. Each names the fault that it mends.

The two repairs to MMEngine, which every learner needs, are in `ppal.learners.engine.configs` and `.checkpoints`.
"""

from ppal.learners.detection.repairs import ops
from ppal.learners.engine import checkpoints, configs  # noqa: F401

COMPILED_OPS = ops.install()

from ppal.learners.detection.repairs import ssd  # noqa: E402, F401  (it imports mmdet, which needs the ops)
