"""`ppal doctor`."""

import platform
from importlib.metadata import version

from ppal.errors import explained
lazy from ppal.cli.console import console
lazy from ppal.learners.detection.health import check_installation


def doctor() -> None:
    """Check the installation: versions, hardware, and a training step and a prediction on this device."""
    console.print(f"ppal {version('ppal')}, Python {platform.python_version()}, {platform.platform()}", soft_wrap=True)
    with explained("the installation is broken"):
        for subject, finding in check_installation():
            console.print(f"  {subject:<12} {finding}", soft_wrap=True)
    console.print("All is well.")
