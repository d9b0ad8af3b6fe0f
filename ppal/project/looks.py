"""What a project keeps of an image's pixels."""

from typing import NamedTuple

from ppal.arrays import Floats
from ppal.datasets import Images
from ppal.datasets.decoding import decoded
from ppal.datasets.groups import signature
from ppal.datasets.identity import WORTH_REMEMBERING, digest_of
from ppal.progress import Progress
from ppal.threads import ahead


class Look(NamedTuple):
    pixels: int  # a digest that no edit of the file's metadata moves, but a turn does
    signature: Floats  # by which near copies are found


def look_at(images: Images, row: int) -> Look | None:
    """None if the image cannot be decoded."""
    pixels = decoded(images, row)
    return None if pixels is None else Look(digest_of(pixels.data) ^ pixels.shape[1], signature(pixels))


def looks_of(images: Images, progress: Progress) -> list[Look | None]:
    looks = []
    with (progress if len(images) >= WORTH_REMEMBERING else Progress()).task("decode images", len(images)) as show:
        for look in ahead(lambda row: look_at(images, row), range(len(images)), 32):
            looks.append(look)
            show(len(looks))
    return looks
