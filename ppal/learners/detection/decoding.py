"""Less time in the image decoder."""

from collections.abc import Callable
from copy import copy
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import LoadImageFromFile, RandomResize
from mmdet.datasets.transforms import LoadAnnotations, Resize
from torch.utils.data import get_worker_info

CACHE_BYTES = 256 * 2**20
MARGIN = 1.5  # a reduced image is still this much larger than the network's input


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
        self._loaders = {1: load}
        for factor in (2, 4, 8):
            self._loaders[factor] = copy(load)
            self._loaders[factor].color_type = getattr(cv2, f"IMREAD_REDUCED_COLOR_{factor}")

    def __call__(self, results: dict[str, Any]) -> dict[str, Any] | None:
        short, long = sorted((results["width"], results["height"]))
        shrinking = max(short / self._short, long / self._long) / MARGIN
        is_jpeg = results["img_path"].lower().endswith((".jpg", ".jpeg"))
        factor = max(factor for factor in self._loaders if factor == 1 or (is_jpeg and factor <= shrinking))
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
    """Change a built pipeline in place, if it starts by loading a file in the stock way."""
    if not steps or type(load := steps[0]) is not LoadImageFromFile:
        return
    at = 2 if steps[1:] and type(steps[1]) is LoadAnnotations else 1
    scale = _largest_scale(steps[at]) if steps[at:] else None
    if reduce and scale and load.color_type == "color" and load.imdecode_backend == "cv2":
        steps[: at + 1] = [Reduced(load, scale), _onto_reduced, *steps[1 : at + 1], _from_original]
    if remember:
        steps[0] = Remembered(steps[0])
