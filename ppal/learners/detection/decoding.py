"""A pipeline's first step: the same pixels as the rest of ppal sees, with less time in the decoder."""

from collections.abc import Callable
from copy import copy
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import LoadImageFromFile, RandomResize
from mmdet.datasets.transforms import LoadAnnotations, Resize
from torch.utils.data import get_worker_info

from ppal.datasets.images import JPEG_SUFFIXES, decode, is_ordinary

CACHE_BYTES = 256 * 2**20
MARGIN = 1.5  # a reduced image is still this much larger than the network's input


class Load:
    """Stands in for `LoadImageFromFile`, and leaves it the ordinary files. The others go through `decode`.

    A config that asks for `color_type="unchanged"` gets a deep image's own values, as it does in MMDetection.
    """

    def __init__(self, stock: LoadImageFromFile) -> None:
        self.stock = stock

    def __call__(self, results: dict[str, Any]) -> dict[str, Any] | None:
        if self.stock.color_type == "unchanged" or is_ordinary(results["img_path"]):
            return self.stock(results)
        pixels = decode(results["img_path"])
        if str(self.stock.color_type).startswith("grayscale"):
            pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)
        if self.stock.to_float32:
            pixels = pixels.astype(np.float32)
        return results | {"img": pixels, "img_shape": pixels.shape[:2], "ori_shape": pixels.shape[:2]}


class Remembered:
    """A pipeline's first step, which keeps decoded images until `CACHE_BYTES` are full.

    Epochs go round all images, so replacing old ones would gain nothing. A loader's short-lived workers keep none.
    """

    def __init__(self, load: Callable[[dict[str, Any]], dict[str, Any] | None]) -> None:
        self._load, self._room = load, CACHE_BYTES
        self._kept: dict[str, dict[str, Any]] = {}

    def __call__(self, results: dict[str, Any]) -> dict[str, Any] | None:
        if (added := self._kept.get(results["img_path"])) is None:
            loaded = self._load(dict(results))
            if not loaded or loaded["img"].nbytes > self._room or get_worker_info():
                return loaded
            added = self._kept[results["img_path"]] = {key: loaded[key] for key in loaded.keys() - results.keys()}
            self._room -= loaded["img"].nbytes
        return results | added | {"img": added["img"].copy()}  # later steps work in place


class Reduced:
    """A pipeline's first step, which decodes a JPEG at a half, quarter or eighth if it is to shrink even more."""

    def __init__(self, load: LoadImageFromFile, scale: tuple[float, float]) -> None:
        self._short, self._long = sorted(scale)
        self._loaders: dict[int, Any] = {1: Load(load)}
        for factor in (2, 4, 8):
            self._loaders[factor] = copy(load)
            self._loaders[factor].color_type = getattr(cv2, f"IMREAD_REDUCED_COLOR_{factor}")

    def __call__(self, results: dict[str, Any]) -> dict[str, Any] | None:
        short, long = sorted((results["width"], results["height"]))
        shrinking = min(short, max(short / self._short, long / self._long) / MARGIN)
        path, factor = results["img_path"], 1
        if shrinking >= 2 and path.lower().endswith(JPEG_SUFFIXES) and is_ordinary(path):
            factor = max(factor for factor in self._loaders if factor <= shrinking)
        loaded = self._loaders[factor](results)
        return loaded and loaded | {"reduction": factor}


def _onto_reduced(results: dict[str, Any]) -> dict[str, Any]:
    """Before the annotations are read: bring the boxes to the decoded size."""
    if (factor := results["reduction"]) > 1:
        results["ori_shape"] = results["height"], results["width"]
        results["instances"] = [one | {"bbox": [x / factor for x in one["bbox"]]} for one in results["instances"]]
    return results


def _from_original(results: dict[str, Any]) -> dict[str, Any]:
    """After the resize: make its scale lead back to the file's own pixels."""
    return results | {"scale_factor": tuple(scale / results["reduction"] for scale in results["scale_factor"])}


def _largest_scale(step: Any) -> tuple[float, float] | None:
    """The box that `step` fits an image into, at its largest. None for any other kind of step."""
    resize = step.resize if type(step) is RandomResize else step
    if type(resize) is not Resize or not resize.keep_ratio or not step.scale:
        return None
    short, long = np.sort(np.reshape(step.scale, (-1, 2))).max(0) * max(getattr(step, "ratio_range", None) or [1])
    return short, long


def quicken(steps: list[Any], reduce: bool, remember: bool) -> None:
    """Change a built pipeline in place, where it loads a file in the stock way."""
    steps[:] = [Load(step) if type(step) is LoadImageFromFile else step for step in steps]
    if not steps or not isinstance(steps[0], Load):
        return
    load = steps[0].stock
    at = 2 if steps[1:] and type(steps[1]) is LoadAnnotations else 1
    scale = _largest_scale(steps[at]) if steps[at:] else None
    if reduce and scale and load.color_type == "color" and load.imdecode_backend == "cv2":
        steps[: at + 1] = [Reduced(load, scale), _onto_reduced, *steps[1 : at + 1], _from_original]
    if remember:
        steps[0] = Remembered(steps[0])
