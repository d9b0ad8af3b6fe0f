"""What to do when saved predictions name images that are not there."""

from collections.abc import Collection

from ppal.errors import PpalError, some
from ppal.progress import Progress


def pass_over_gone(gone: Collection[str], mentioned: int, source: object, progress: Progress | None) -> None:
    """Images get deleted after a detector has run. But if most are gone, it ran on another folder."""
    if len(gone) > mentioned / 2:
        raise PpalError(
            f"{source}: of the {mentioned:,} images that it names, {len(gone):,} match no image ({some(gone, 3)}); "
            "was it predicted on another folder?"
        )
    if gone and progress:
        progress.note(f"Passed over the predictions of images that are gone: {some(gone)}")
