"""Images and masks as a segmenter's inputs: bytes, (3, H, W), which the model normalises."""

from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from ppal.arrays import Array
from ppal.datasets import IGNORED, Dataset, Images
from ppal.errors import PpalError
from ppal.learners.segmentation.recipes import ModelSection

_LEAST_SIDE = 32  # a backbone halves an image five times
_GREY = 115  # close to the mean that the model subtracts


def _resized(pixels: Array, longer_side: float, interpolation: int | None = None) -> Array:
    scale = longer_side / max(pixels.shape[:2])
    size = [max(1, round(side * scale)) for side in pixels.shape[1::-1]]
    smooth = cv2.INTER_AREA if scale < 0.75 else cv2.INTER_LINEAR
    return cv2.resize(pixels, size, interpolation=smooth if interpolation is None else interpolation)


def _tensor(pixels: Array) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(pixels)).permute(2, 0, 1)


def whole(section: ModelSection, images: Images, row: int) -> dict[str, Any]:
    """For prediction: the image at the model's size, and its own height and width."""
    pixels = images.rgb(row)
    return {"inputs": _tensor(_resized(pixels, section.size)), "shape": np.array(pixels.shape[:2])}


def padded(inputs: list[Tensor]) -> Tensor:
    """One batch, with smaller images filled out at the right and the bottom."""
    height, width = (max(_LEAST_SIDE, *(one.shape[axis] for one in inputs)) for axis in (1, 2))
    margins = ((0, width - one.shape[2], 0, height - one.shape[1]) for one in inputs)
    return torch.stack([torch.nn.functional.pad(*pair, value=_GREY) for pair in zip(inputs, margins, strict=True)])


class TrainingSet:
    """Randomly scaled crops with their masks. With `unlabelled`, each comes with a crop of one of those."""

    def __init__(self, section: ModelSection, flip: bool, labelled: Dataset, unlabelled: Images | None) -> None:
        self._section, self._flip, self._labelled, self._unlabelled = section, flip, labelled, unlabelled
        self.metainfo = {"classes": labelled.classes}

    def __len__(self) -> int:
        return len(self._labelled)

    def __getitem__(self, row: int) -> dict[str, Any]:
        pixels, mask = self._augmented(self._labelled.images.rgb(row), self._labelled.mask(row))
        item = {"inputs": _tensor(pixels), "labels": torch.from_numpy(np.ascontiguousarray(mask))}
        if self._unlabelled:
            try:
                other = self._unlabelled.rgb(np.random.randint(len(self._unlabelled)))
            except PpalError:  # the pass over the pool reports it
                other = pixels
            item["unlabelled"] = _tensor(self._augmented(other, other[..., 0])[0])
        return item

    def _augmented(self, pixels: Array, mask: Array) -> tuple[Array, Array]:
        side = self._section.size * np.random.uniform(*self._section.scales)
        pixels, mask = _resized(pixels, side), _resized(mask, side, cv2.INTER_NEAREST_EXACT)
        pixels = cv2.convertScaleAbs(pixels, alpha=np.random.uniform(0.7, 1.3))
        crop = np.array(self._section.crop)
        top, left = np.random.randint((mask.shape - crop).clip(0) + 1)
        window = slice(top, top + crop[0]), slice(left, left + crop[1])
        margins = [(0, short) for short in crop - mask[window].shape]
        pixels = np.pad(pixels[window], [*margins, (0, 0)], constant_values=_GREY)
        mask = np.pad(mask[window], margins, constant_values=IGNORED)
        return (pixels[:, ::-1], mask[:, ::-1]) if self._flip and np.random.rand() < 0.5 else (pixels, mask)
