"""Decoding many images, of which some may be damaged."""

import zlib

from ppal.arrays import Array
from ppal.datasets.dataset import Images
from ppal.errors import PpalError
from ppal.threads import ahead


def decoded(images: Images, row: int) -> Array | None:
    try:
        return images.rgb(row)
    except PpalError:
        return None


def none_decoded(images: Images) -> PpalError:
    return PpalError(f"none of the pool's images can be decoded; one is {images.paths[0]}")


def undecodable(images: Images) -> list[str]:
    failed = ahead(lambda row: decoded(images, row) is None, range(len(images)), 32)
    return [name for name, fails in zip(images.names, failed, strict=True) if fails]


def pixel_checksums(images: Images) -> dict[str, int]:
    """By name, a checksum that a file's metadata does not move. An image that cannot be decoded has none."""

    def checksum(row: int) -> int | None:
        pixels = decoded(images, row)
        return None if pixels is None else zlib.crc32(pixels.data, pixels.shape[1])

    found = zip(images.names, ahead(checksum, range(len(images)), 32), strict=True)
    return {name: value for name, value in found if value is not None}
