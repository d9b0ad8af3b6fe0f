"""Resizing rounds a thin image's short side to no pixels, as from 4000×2 to 288×0, and OpenCV then refuses it."""

from collections.abc import Callable
from typing import Any

from mmcv.image import geometric
from mmcv.transforms import processing
from mmdet.datasets.transforms import transforms

Scaling = Callable[[tuple[int, int], Any], tuple[int, int]]


def _never_empty(stock: Scaling) -> Scaling:
    def scaled(size: tuple[int, int], scale: Any) -> tuple[int, int]:
        width, height = stock(size, scale)
        return max(1, width), max(1, height)

    return scaled


geometric._scale_size = processing._scale_size = transforms._scale_size = _never_empty(geometric._scale_size)
transforms._fixed_scale_size = _never_empty(transforms._fixed_scale_size)
