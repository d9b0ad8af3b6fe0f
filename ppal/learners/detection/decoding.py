"""Less time in the image decoder."""

from typing import Any

from mmcv.transforms import LoadImageFromFile
from torch.utils.data import get_worker_info

CACHE_BYTES = 256 * 2**20


class Remembered:
    """A pipeline's first step, which keeps decoded images until `CACHE_BYTES` are full.

    Epochs go round all images, so replacing old ones would gain nothing. A loader's short-lived workers keep none.
    """

    def __init__(self, load: LoadImageFromFile) -> None:
        self._load, self._room = load, CACHE_BYTES
        self._images: dict[str, Any] = {}

    def __call__(self, results: dict[str, Any]) -> dict[str, Any] | None:
        if (image := self._images.get(results["img_path"])) is not None:
            return results | {"img": image.copy(), "img_shape": image.shape[:2], "ori_shape": image.shape[:2]}
        loaded = self._load(results)
        if loaded and loaded["img"].nbytes <= self._room and get_worker_info() is None:
            self._images[results["img_path"]] = loaded["img"].copy()  # later steps work in place
            self._room -= loaded["img"].nbytes
        return loaded
