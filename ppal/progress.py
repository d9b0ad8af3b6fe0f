"""How long jobs say what they are doing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Progress:
    """Reports nothing. The command line draws bars in a subclass."""

    def note(self, message: str) -> None:
        """Tell the user one fact."""

    @contextmanager
    def task(self, description: str, total: int) -> Iterator[Callable[[int], None]]:
        """Yield a function to call with the number of steps done so far, out of `total`."""
        yield lambda done: None
