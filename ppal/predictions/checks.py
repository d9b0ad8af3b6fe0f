"""Turning what callers pass into checked arrays."""

from collections import Counter
from numbers import Integral
from typing import Any

import numpy as np

from ppal.arrays import Array
from ppal.errors import PpalError, some

_LARGEST = float(np.finfo(np.float32).max)


def checked(
    name: str, value: Any, dtype: type | None, shape: tuple[int | None, ...], bounds: tuple[float, float] | None = None
) -> Array:
    """A read-only, finite array of `shape` (None: any length) from a list, an array or a tensor on any device.

    With `dtype` None the type is kept, and so is any axis past `shape`.
    """
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = (value.float() if value.is_floating_point() else value).numpy()
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise PpalError(f"{name} must be one rectangular array, with all images' rows joined") from error
    if array.dtype.kind not in "biuf":
        raise PpalError(f"{name} must hold numbers, not {array.dtype}")
    if array.shape == (0,) and not shape[0]:
        array = array.reshape([length or 0 for length in shape])
    rank_fits = array.ndim == len(shape) or (dtype is None and array.ndim > len(shape))
    if array.shape != shape and (
        not rank_fits or any(want not in (None, have) for want, have in zip(shape, array.shape, strict=False))
    ):
        wanted = ", ".join("any" if length is None else str(length) for length in shape)
        raise PpalError(f"{name} has shape {array.shape}; expected ({wanted})")
    if array.dtype == np.float16 and dtype is np.float32:
        array = array.astype(np.float32)  # NumPy compares halves many times slower
    if array.size:
        low, high = float(array.min()), float(array.max())  # NaN propagates, and no mask is allocated
        if not -_LARGEST <= low <= high <= _LARGEST:
            where = np.argwhere(~(np.abs(array, dtype=np.float64) <= _LARGEST))[0].tolist()
            raise PpalError(f"{name} must be finite, but {name}{where} is {array[tuple(where)]}")
        if bounds and (low < bounds[0] or high > bounds[1]):
            raise PpalError(f"{name} must lie in [{bounds[0]}, {bounds[1]}], but spans [{low:.9g}, {high:.9g}]")
        if dtype is np.int64 and array.dtype.kind == "f" and (array % 1).any():
            raise PpalError(f"{name} must hold whole numbers")
    array = np.asarray(array, dtype).view()
    array.flags.writeable = False
    return array


def checked_column(name: str, value: Any, total: int, num_classes: int) -> Array:
    """An instance column of `total` rows. Those that every table may have get their own type, shape and range."""
    match name:
        case "labels":
            return checked(name, value, np.int64, (total,), (0, num_classes - 1))
        case "scores":
            return checked(name, value, np.float32, (total,), (0, 1))
        case "probs":
            return checked(name, value, np.float32, (total, None), (0, 1))
        case "boxes":
            return checked(name, value, np.float32, (total, 4))
        case "features":
            return checked(name, value, np.float32, (total, None))
    return checked(name, value, None, (total,))


def checked_ids(image_ids: Any) -> list[str | int]:
    """Distinct strings or integers, as a list."""
    if isinstance(image_ids, str) or not hasattr(image_ids, "__iter__"):
        raise PpalError(f"image_ids must be a sequence, not {image_ids!r}")
    ids = image_ids.tolist() if hasattr(image_ids, "tolist") else list(image_ids)
    for kind in set(map(type, ids)):
        if not issubclass(kind, str | Integral):
            raise PpalError(f"image_ids must be strings or integers, not {kind.__name__}")
    if len(set(ids)) < len(ids):
        raise PpalError(f"image_ids must be distinct; repeated: {some(i for i, n in Counter(ids).items() if n > 1)}")
    return ids


def checked_count(name: str, value: Any, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise PpalError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def checked_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise PpalError(f"{name} must be True or False, not {value!r}")
    return bool(value)
