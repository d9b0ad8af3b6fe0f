"""How ledgers 1 and 2, and cache 1, knew an image. Their migrations match files by these checksums."""

import hashlib
import os
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
lazy import cv2

from ppal.arrays import Ints
from ppal.datasets.dataset import Dataset, Images
from ppal.datasets.images import BadImage, inspect, is_plain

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


def vector_keys(images: Images) -> Ints:
    """What version 1 of the cache of vectors knew images by; 0 where that cannot vouch for the pixels as they are seen.

    The tail of a JPEG or a PNG hangs on all its pixels, and that of a BMP or a TIFF does not.
    """
    keys = np.zeros(len(images), np.int64)
    for row, (name, path, size) in enumerate(zip(images.names, images.paths, images.sizes.tolist(), strict=True)):
        if images.pixels is not None or (path.lower().endswith((".jpg", ".jpeg", ".png")) and is_plain(path)):
            checksum = tail_checksum(path) if images.pixels is None else zlib.crc32(images.pixels[row])
            digest = hashlib.blake2b(ascii((name, size, checksum)).encode(), digest_size=8).digest()
            keys[row] = int.from_bytes(digest, "little", signed=True)
    return keys
