"""Decoding many images, of which some may be damaged."""

from contextlib import suppress

from ppal.arrays import Array
from ppal.datasets.dataset import Images
from ppal.datasets.identity import file_digest
from ppal.datasets.images import BadImage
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


def is_damaged(images: Images, row: int) -> bool:
    """Whether the file's content cannot be decoded. Any other failure, such as a share that is away, may pass."""
    try:
        images.rgb(row)
    except PpalError as error:
        return isinstance(error, BadImage) and error.damaged
    return False


def changed_files(images: Images) -> list[str]:
    """The names of the images whose files now hold something else. One that is gone has not changed."""

    def differs(row: int) -> bool:
        with suppress(OSError):
            return images.pixels is None and file_digest(images.paths[row]) != images.digests[row]
        return False

    return [name for name, found in zip(images.names, ahead(differs, range(len(images)), 32), strict=True) if found]
