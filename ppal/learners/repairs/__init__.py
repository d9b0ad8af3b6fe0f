"""Repairs to mmengine 0.10.7, mmcv-lite 2.1.0 and mmdet 3.3.0, applied on import. Each names the fault that it mends.

Importing this package repairs MMEngine and torch, which every learner needs. `detectors` adds mmcv and mmdet. A
child process that unpickles anything of a learner's imports that learner's package, and so has the repairs too.
"""

from ppal.errors import PpalError

try:
    import cv2  # noqa: F401  (MMEngine imports it later, where the cause would be hard to see)
except ImportError as error:
    raise PpalError(
        f"OpenCV cannot load ({error}). On a server with no display, install libgl1, libglib2.0-0 and libxcb1, "
        "or run: pip install --force-reinstall --no-deps opencv-python-headless"
    ) from error

from ppal.learners.repairs import convolutions, packages, pickles  # noqa: F401
