"""Amounts of labelling: images, a percentage of the pool, or boxes."""

import re
from dataclasses import dataclass

from ppal.errors import PpalError


@dataclass(frozen=True)
class Budget:
    amount: int
    in_boxes: bool = False

    @classmethod
    def parse(cls, name: str, value: int | str, pool_size: int) -> Budget:
        """Read `100`, `2.5%` (of `pool_size`, rounded, at least one image) or `500boxes`."""
        text = str(value).strip().lower()
        if (count := re.fullmatch(r"(\d{1,12})\s*(images?|box(es)?)?", text)) and int(count[1]) > 0:
            return cls(int(count[1]), in_boxes="box" in text)
        if (percent := re.fullmatch(r"(\d*\.?\d+)\s*%", text)) and 0 < float(percent[1]) <= 100:
            return cls(max(1, round(pool_size * float(percent[1]) / 100)))
        raise PpalError(f"{name} must be a positive amount, such as 100, 2.5% or 500boxes, not {value!r}")
