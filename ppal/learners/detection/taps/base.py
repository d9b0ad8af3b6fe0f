"""Attaching to a model, and leaving it as it was."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, update_wrapper
from inspect import signature
from typing import Any, Self

from torch import nn


class Tap:
    """A context manager. Subclasses attach in `_attach`, through the two methods below."""

    description: str

    def __init__(self, model: nn.Module) -> None:
        self.model: Any = model
        self._undo = ExitStack()

    def __enter__(self) -> Self:
        self._attach()
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def _attach(self) -> None:
        raise NotImplementedError

    def _wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """Send calls of `owner.name` to `wrapper(stock_method, **arguments)`, with every argument named."""
        stock = getattr(owner, name)
        parameters = signature(stock)

        def call(*args: Any, **kwargs: Any) -> Any:
            return wrapper(stock, **parameters.bind(*args, **kwargs).arguments)

        self._undo.callback(
            partial(setattr, owner, name, stock) if name in vars(owner) else partial(delattr, owner, name)
        )
        setattr(owner, name, update_wrapper(call, stock))

    def _listen(self, module: nn.Module, listener: Callable[[Any, Any], object]) -> None:
        """Call `listener(first_input, output)` after each forward pass of `module`."""

        def hook(_: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
            listener(inputs[0] if inputs else None, output)

        self._undo.callback(module.register_forward_hook(hook).remove)
