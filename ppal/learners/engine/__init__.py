"""The MMEngine set-up that learners share: configs, the Runner, sampling, precision and checkpoints."""

from ppal.errors import PpalError

try:
    import cv2  # noqa: F401  (MMEngine imports it later, where the cause would be hard to see)
except ImportError as error:
    raise PpalError(
        f"OpenCV cannot load ({error}). On a server with no display, install libgl1, libglib2.0-0 and libxcb1, "
        "or run: pip install --force-reinstall --no-deps opencv-python-headless"
    ) from error
