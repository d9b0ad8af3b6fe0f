"""Checking an image file, and decoding it. Models, annotators and reports all get their pixels from `decode`.

- **Formats.** JPEG (also as `.jfif`), PNG, BMP, TIFF, WebP, AVIF and HEIC, told apart by content and not by name. A
  file with several pages or frames gives its first, and a HEIC its primary image.
- **Rotation.** An image is upright, and so are its size and its boxes. EXIF's orientation is applied, or for AVIF and
  HEIC the container's own.
- **Colour.** Grey, palette and CMYK images become three channels. Alpha, or a TIFF's fourth band, is left out. A TIFF
  of more than four bands is refused, and so is a deep one that interleaves two.
- **Depth.** 8-bit images are as OpenCV, and so MMDetection, decodes them. Deeper ones, and TIFFs of signed integers or
  of 32-bit or 64-bit floats, are each stretched to 8 bits by `contrast.to_bytes`. It heeds GDAL's no-data tag.
- **Limits.** `MAX_PIXELS` and `MAX_IMAGE_BYTES`. Only regular files are opened.
"""

import io
import os
import stat
import struct
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple
from unicodedata import normalize

import numpy as np
from PIL import Image
lazy import cv2
lazy import pillow_heif

from ppal.arrays import Array
from ppal.datasets.contrast import to_bytes
from ppal.datasets.headers import TAIL, Refused, Stored, read_header
from ppal.datasets.tiffs import retagged
from ppal.errors import PpalError

JPEG_SUFFIXES = (".jpg", ".jpeg", ".jfif")
SUFFIXES = (*JPEG_SUFFIXES, ".png", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".heic", ".heif")
MAX_PIXELS = 100_000_000
MAX_IMAGE_BYTES = 2**30

_TOO_LARGE = f"past the limit of {MAX_PIXELS:,} pixels"


class BadImage(PpalError):
    """Raised with the path and the reason, which completes "the image is"."""

    def __str__(self) -> str:
        return "the image {} is {}".format(*self.args) if len(self.args) == 2 else super().__str__()

    @property
    def reason(self) -> str:
        return str(self.args[-1])

    @property
    def damaged(self) -> bool:
        """Whether the file's own bytes are at fault. Never so for a failure of the system, which may pass."""
        return self.reason in ("corrupt", "empty", "truncated")


class Header(NamedTuple):
    width: int  # once upright
    height: int
    bits: int  # of each value, as stored: 8 for most files, 1 to 4 for some scans, 10 to 64 for deep images
    orientation: int  # EXIF's, from 1, in a JPEG, PNG or WebP; 1 in any other format


def inspect(path: str) -> Header:
    """Raises `BadImage`, also for a file that is cut short. Pixels are decoded only where the header leaves a doubt."""
    stored = _examine(path)
    return Header(stored.width, stored.height, stored.bits, stored.orientation)


def read_whole(path: str) -> tuple[Header, bytes]:
    """`inspect`, and the very bytes that the header is of."""
    content: list[bytes] = []
    stored = _examine(path, content.append)
    return Header(stored.width, stored.height, stored.bits, stored.orientation), content[0]


def decode(path: str) -> Array:
    """(H, W, 3) bytes in OpenCV's BGR order, upright, and with a deep image's contrast. Raises `BadImage`."""
    stored = _examine(path)  # the limits; and some versions of OpenCV would fill a truncated JPEG with grey
    return _decode(path, stored)


def is_ordinary(path: str) -> bool:
    """Whether `decode` does no more than OpenCV does by itself. It reads the header alone. Raises `BadImage`."""
    return _ordinary(_examine(path))


def is_plain(path: str) -> bool:
    """Whether stock MMDetection's loader sees the same pixels as `decode`. If not, save those as PNG for it.

    Raises `BadImage`. Only a 16-bit file is decoded to tell.
    """
    stored = _examine(path)
    if stored.bits != 16:
        return _ordinary(stored)
    return np.array_equal(_decode(path, stored), _decode(path, Stored("", stored.width, stored.height)))


def failure(path: str, error: Exception) -> BadImage:
    """What an error on reading `path` says about the image."""
    if isinstance(error, FileNotFoundError) or "\0" in path:
        return BadImage(path, "missing")
    if isinstance(error, Refused):
        return BadImage(path, str(error))
    if isinstance(error, Image.DecompressionBombError):
        return BadImage(path, _TOO_LARGE)
    if isinstance(error, MemoryError):
        return BadImage(path, "unreadable: out of memory")
    if isinstance(error, ImportError):  # a decoder is loaded on first use, which takes memory and open files
        return BadImage(path, f"unreadable: {error}")
    cause = getattr(error, "strerror", None)  # the system's errors have one, and the parsers' have none
    return BadImage(path, f"unreadable: {cause}" if cause else "corrupt")


def as_on_disk(path: str) -> str:
    """macOS takes both Unicode forms of an accent for one name, so a list made there may have the other."""
    if path.isascii():
        return path
    folder, name = os.path.split(path)
    names = [os.path.join(folder, own) for own in (normalize("NFC", name), normalize("NFD", name))]  # noqa: PTH118
    spellings = [path, *names, normalize("NFC", path), normalize("NFD", path)]
    return next((one for one in spellings if os.path.exists(one)), path)  # noqa: PTH110  (it never raises)


def _ordinary(stored: Stored) -> bool:
    return not stored.deep and stored.turn == 1 and stored.format != "HEIF"


def _examine(path: str, keep: Callable[[bytes], None] | None = None) -> Stored:
    try:
        status = os.stat(path)  # noqa: PTH116  (a hot path)
        if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for ever
            raise Refused("unreadable: not a regular file")
        if not 0 < status.st_size <= MAX_IMAGE_BYTES:
            raise Refused(f"past the limit of {MAX_IMAGE_BYTES // 2**30} GiB" if status.st_size else "empty")
        with open(path, "rb", buffering=0 if keep else TAIL) as file:  # noqa: PTH123
            if keep:
                keep(content := file.read())
                stored = read_header(io.BytesIO(content), len(content))
            else:
                stored = _header(file, status.st_size)
        if not 0 < stored.width * stored.height <= MAX_PIXELS:
            raise Refused(_TOO_LARGE if stored.width * stored.height > 0 else "corrupt")
    except Exception as error:  # the parsers raise many kinds
        raise failure(path, error) from error
    if stored.doubt:
        height, width = _decode(path, stored).shape[:2]
        return stored._replace(width=width, height=height)
    return stored


def _header(file: BinaryIO, length: int) -> Stored:
    try:
        return read_header(file, length)
    except Refused, Image.DecompressionBombError:
        raise
    except Exception:  # a parser may hide a failed read behind an error of its own, so it is judged on a copy in memory
        file.seek(0)
        return read_header(io.BytesIO(file.read()), length)


def _decode(path: str, stored: Stored) -> Array:
    try:
        values = _values(Path(path).read_bytes(), stored)
        if values is None:
            np.empty(stored.width * stored.height * stored.bits, np.uint8)  # decoders hide a lack of memory; this tells
            raise Refused(stored.doubt or "corrupt")
        if stored.deep:
            values = to_bytes(values, stored.no_data)
            values = 255 - values if stored.inverted else values
        if values.shape[2] == 1:
            values = values.repeat(3, 2)
        return np.ascontiguousarray(_turned(values, stored.turn))
    except (Refused, OSError, MemoryError, ImportError, struct.error) as error:
        raise failure(path, error) from error


def _values(content: bytes, stored: Stored) -> Array | None:
    """(H, W, 3) in BGR order, or (H, W, 1) if it is grey, at the file's depth. None if the decoder fails."""
    if stored.misread:
        bands = [_values(one, stored._replace(misread=False)) for one in retagged(content)]
        whole = [band for band in bands if band is not None]
        return np.dstack(whole[::-1]) if len(whole) == len(bands) else None
    flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH if stored.deep else cv2.IMREAD_COLOR
    if stored.format == "TIFF" and stored.deep:  # no other flag gives four bands of 32 bits; a TIFF is still turned
        flags = cv2.IMREAD_UNCHANGED
    elif stored.format == "AVIF":
        flags |= cv2.IMREAD_IGNORE_ORIENTATION
    values: Array | None
    try:
        if stored.format == "HEIF":
            values = np.asarray(pillow_heif.open_heif(content, convert_hdr_to_8bit=False, bgr_mode=True))
        else:
            values = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    except cv2.error, ValueError, EOFError, SyntaxError, RuntimeError, OSError:  # all but the first are libheif's
        return None
    if values is None:
        return None
    if stored.format == "AVIF" and values.dtype == np.uint16:  # the other decoders fill the high bits
        values <<= 16 - stored.bits
    values = np.atleast_3d(values)
    return values[..., :3] if values.shape[2] >= 3 else values[..., :1]


def _turned(pixels: Array, orientation: int) -> Array:
    """Upright, given an orientation as EXIF numbers them."""
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels[:, ::-1] if orientation in (2, 3, 6, 7) else pixels
