"""The error that users see, and help with wording it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class PpalError(ValueError):
    """A fault that the user can mend. The command line prints its message and no traceback.

    It is a `ValueError`, whose message is one line that names the value and the cause.

    Example:
        >>> import ppal
        >>> try:
        ...     ppal.Strategy()
        ... except ppal.PpalError as error:
        ...     print(error)
        a strategy needs a scorer or a selector
    """


def unknown(kind: str, name: str, choices: Iterable[str]) -> PpalError:
    """The error for a name that is not among `choices`."""
    known = sorted(set(choices))
    hint = "".join(f" (did you mean {close!r}?)" for close in get_close_matches(name.lower(), known, n=1))
    return PpalError(f"unknown {kind} {name!r}{hint}; choose from {', '.join(known)}")


def some(items: Iterable[object], most: int = 5) -> str:
    """The first few items, and how many more there are."""
    shown = [str(item) for item in items]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


@contextmanager
def explained(failure: str) -> Iterator[None]:
    """Report whatever a library raises on the user's input as one line that starts with `failure`."""
    try:
        yield
    except PpalError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:400]
        raise PpalError(f"{failure}: {type(error).__name__}: {cause}") from error
