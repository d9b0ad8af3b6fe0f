"""Finding image files and reading their headers."""

import os
import warnings
import zlib
from pathlib import Path

from PIL import ExifTags, Image

from ppal.errors import PpalError

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
MAX_PIXELS = 100_000_000


def files_in(folder: Path, suffixes: tuple[str, ...], deep: bool = False) -> list[Path]:
    """The files with one of `suffixes` in any case, sorted. Hidden ones, such as macOS's `._name`, are passed over."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if deep and not name.startswith(".")]
        found += [Path(parent, name) for name in names if name.lower().endswith(suffixes) and not name.startswith(".")]
    return sorted(found)


def inspect(path: str) -> tuple[int, int, int]:
    """Width and height after EXIF rotation, and a checksum of the file's length and tail. No pixel is decoded."""
    try:
        with open(path, "rb") as file, warnings.catch_warnings(action="ignore"):  # noqa: PTH123  (a hot path)
            image = Image.open(file)
            width, height = image.size
            # Pillow rotates a TIFF's size itself, and would decode a whole PNG to look for late EXIF.
            if "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
                width, height = height, width
            length = file.seek(0, os.SEEK_END)
            file.seek(max(0, length - 4096))
            digest = zlib.crc32(file.read(), length)
    except FileNotFoundError as error:
        raise PpalError(f"the image {path} is missing") from error
    except Image.DecompressionBombError as error:
        raise PpalError(f"the image {path} is past the limit of {MAX_PIXELS:,} pixels") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise PpalError(f"the image {path} cannot be read") from error
    if width * height > MAX_PIXELS:
        raise PpalError(f"the image {path} is past the limit of {MAX_PIXELS:,} pixels")
    return width, height, digest
