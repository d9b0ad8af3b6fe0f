"""How ledgers 1 and 2 knew an image. Their migrations match files by these checksums, and then store digests."""

import os
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
lazy import cv2

from ppal.datasets.dataset import Dataset
from ppal.datasets.images import BadImage, inspect

_TAIL = 4096


def tail_checksum(path: str) -> int | None:
    """Of the file's length and last bytes, with the orientation above its 32 bits."""
    with suppress(OSError, BadImage), Path(path).open("rb") as file:
        length = file.seek(0, os.SEEK_END)
        file.seek(max(0, length - _TAIL))
        return zlib.crc32(file.read(), length) | (inspect(path).orientation - 1) << 32
    return None


def pixel_checksum(path: str) -> int | None:
    with suppress(OSError, cv2.error):
        if (pixels := cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)) is not None:
            return zlib.crc32(pixels[..., ::-1].tobytes(), pixels.shape[1])
    return None


def fingerprints(dataset: Dataset) -> dict[str, int]:
    """What a run stored of each image and its labels."""
    images = dataset.images
    if images.pixels is None:
        seeds = [(tail_checksum(path) or 0) & 0xFFFFFFFF for path in images.paths]
    else:
        seeds = [zlib.crc32(pixels) for pixels in images.pixels]
    rows = zip(images.names, dataset.label_bytes(), seeds, strict=True)
    return {name: zlib.crc32(labels, seed) for name, labels, seed in rows}
