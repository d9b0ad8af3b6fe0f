"""The one rule that brings a deep image (16 or 32 bits, signed, or floating-point) to 8 bits with its contrast."""

import numpy as np

from ppal.arrays import Array

TAIL = 0.005
"""The share of the values at each end that has no say in the range, such as hot and dead pixels."""

MARGIN = 0.25
"""How far the range may reach past the other values, as a share of their span. It keeps the tails apart from them."""

_SAMPLE = 2**20
_ROWS = 256


def to_bytes(values: Array, no_data: float | None = None) -> Array:
    """Map (H, W) or (H, W, C) numbers of any type to bytes of the same shape, by that image's own values.

    - NaN, infinities and `no_data` become black, and have no say in the range.
    - The range is that of the middle 99% of the values, and up to a quarter of it more at each end if values lie there.
      The lowest and the highest value count as outliers however often they occur, since they may be a fill or
      saturation. The range becomes 0 to 255 along a straight line, the same for all channels. The rest is clipped.
    - Unsigned 16-bit values keep their high byte where that loses no contrast: if the range is at least half of
      0 to 65535, or if they are 8-bit values times 257.

    >>> to_bytes(np.linspace([30000], [30500], 101).astype(np.uint16))[::20, 0].tolist()
    [0, 51, 102, 153, 204, 255]
    """
    known = np.isfinite(values)
    if no_data is not None:
        with np.errstate(over="ignore"):  # the fill of 64-bit floats may be stated for 32-bit ones
            known &= values != no_data
    counted = values.ravel() if known.all() else values[known]
    if not counted.size:
        return np.zeros(values.shape, np.uint8)
    levels, shades = _curve(counted)
    if values.dtype == np.uint16:
        wide = levels[-1] - levels[0] >= 2**15 and len(levels) == 2
        every = np.arange(2**16)
        as_stored = wide or len(levels) == 1 or not (counted % 257).any()
        table = every >> 8 if as_stored else np.interp(every, levels, shades).round()
        pixels = table.astype(np.uint8)[values]
    else:
        pixels = np.empty(values.shape, np.uint8)
        for top in range(0, len(values), _ROWS):  # `interp` works in 64-bit floats, which would fill the memory
            rows = slice(top, top + _ROWS)
            pixels[rows] = np.interp(np.where(known[rows], values[rows], 0), levels, shades).round()
    pixels[~known] = 0
    return pixels


def _curve(values: Array) -> tuple[list[float], list[int]]:
    """Rising levels among the (N,) finite `values`, and the shades that they become."""
    least, most = values.min(), values.max()
    if least == most:
        return [float(least)], [0]
    inner = values[(values > least) & (values < most)]
    if not inner.size:
        return [float(least), float(most)], [0, 255]
    sample = inner if inner.size <= _SAMPLE else inner[np.random.default_rng(0).integers(inner.size, size=_SAMPLE)]
    low, high = np.quantile(sample, [TAIL, 1 - TAIL], method="nearest").tolist()
    if low == high:  # a flat ground with little on it
        low, high = float(inner.min()), float(inner.max())
    if low == high:
        return [float(least), low, float(most)], [0, 128, 255]
    margin = MARGIN * (high - low)
    return [max(float(least), low - margin), min(float(most), high + margin)], [0, 255]
