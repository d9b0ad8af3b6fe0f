"""`ppal doctor`."""

import platform
from importlib.metadata import version


def doctor() -> None:
    """Check the installation: versions, hardware, and a training step and a prediction on this device."""
    from ppal.cli.console import console
    from ppal.errors import explained

    console.print(f"ppal {version('ppal')}, Python {platform.python_version()}, {platform.platform()}", soft_wrap=True)
    with explained("the installation is broken"):
        from ppal.learners.detection.health import check_installation

        for subject, finding in check_installation():
            console.print(f"  {subject:<12} {finding}", soft_wrap=True)
    console.print("All is well.")
