"""Checking what Python users pass against a function's annotations."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from ppal.errors import PpalError


def checked[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Convert each argument to its annotated type, as a string to a `Path`, or raise a `PpalError` that names it."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            given = inspect.signature(function).bind(*args, **kwargs)
        except TypeError as error:
            raise PpalError(f"{function.__qualname__}: {error}") from None
        kinds = get_type_hints(function, include_extras=True)
        for name in [name for name in given.arguments if name in kinds]:
            adapter = TypeAdapter(kinds[name], config=ConfigDict(arbitrary_types_allowed=True))
            try:
                given.arguments[name] = adapter.validate_python(given.arguments[name])
            except ValidationError as error:
                faults = dict.fromkeys(fault["msg"].partition(" for <class")[0] for fault in error.errors())
                raise PpalError(f"{name}={given.arguments[name]!r:.80}: {'; '.join(faults)}") from None
        return function(*given.args, **given.kwargs)

    return call
