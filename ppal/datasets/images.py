"""Reading an image file's header, and decoding it. Sizes are those that OpenCV decodes, since MMDetection does so."""

import os
import warnings
from pathlib import Path
from typing import BinaryIO, NamedTuple
from unicodedata import normalize

import numpy as np
from PIL import ExifTags, Image
from PIL import TiffImagePlugin as tiff
lazy import cv2

from ppal.arrays import Array
from ppal.errors import PpalError

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
MAX_PIXELS = 100_000_000
MAX_IMAGE_BYTES = 2**30

_TAIL = 4096
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_OPENCV_FORMATS = frozenset({"PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000"})


class BadImage(PpalError):
    """Raised with the path and the reason, which completes "the image is"."""

    def __str__(self) -> str:
        return "the image {} is {}".format(*self.args) if len(self.args) == 2 else super().__str__()

    @property
    def reason(self) -> str:
        return str(self.args[-1])

    @property
    def damaged(self) -> bool:
        return self.reason in ("corrupt", "empty", "truncated")


class Header(NamedTuple):
    width: int  # after EXIF rotation
    height: int
    bits: int  # of each value, as stored
    orientation: int  # EXIF's, from 1


def inspect(path: str) -> Header:
    """A file that is cut short is refused. Pixels are decoded only where the header and the tail leave a doubt."""
    try:
        with open(path, "rb", buffering=_TAIL) as file:  # noqa: PTH123  (a hot path)
            length = file.seek(0, os.SEEK_END)
            if not 0 < length <= MAX_IMAGE_BYTES:
                raise BadImage(path, f"past the limit of {MAX_IMAGE_BYTES // 2**30} GiB" if length else "empty")
            file.seek(max(0, length - _TAIL))
            tail = file.read(_TAIL)
            file.seek(0)
            width, height, tag = (_jpeg if file.read(2) == b"\xff\xd8" else _other)(path, file, length, tail)
    except BadImage:
        raise
    except Image.DecompressionBombError as error:
        raise _too_large(path) from error
    except Exception as error:  # Pillow's parsers raise many kinds
        raise failure(path, error) from error
    return Header(width, height, 8, tag)


def as_on_disk(path: str) -> str:
    """macOS takes both Unicode forms of an accent for one name, so a list made there may have the other."""
    if path.isascii():
        return path
    folder, name = os.path.split(path)
    names = [os.path.join(folder, own) for own in (normalize("NFC", name), normalize("NFD", name))]  # noqa: PTH118
    spellings = [path, *names, normalize("NFC", path), normalize("NFD", path)]
    return next((one for one in spellings if os.path.exists(one)), path)  # noqa: PTH110  (it never raises)


def decode(path: str, deep: bool = False) -> Array:
    """(H, W, 3) in OpenCV's BGR order, after EXIF rotation. Bytes, unless `deep` keeps a 16-bit file's values."""
    inspect(path)  # the limits; and some versions of OpenCV would fill a truncated JPEG with grey
    try:
        return _decode(path, Path(path).read_bytes(), deep)
    except OSError as error:
        raise failure(path, error) from error


def orientation(exif: bytes | None) -> int:
    """EXIF's orientation, from 1 (upright) to 8. XMP can state one too, but neither OpenCV nor a browser heeds it."""
    tags = Image.Exif()
    try:
        with warnings.catch_warnings(action="ignore"):
            tags.load(exif or b"")
            found = tags.get(ExifTags.Base.Orientation)
    except Exception:  # damaged metadata does not harm the pixels
        return 1
    return found if isinstance(found, int) and 1 <= found <= 8 else 1


def _decode(path: str, data: bytes, deep: bool = False) -> Array:
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR | (cv2.IMREAD_ANYDEPTH if deep else 0))
    except cv2.error:
        pixels = None
    if pixels is None:
        raise BadImage(path, "corrupt")
    return pixels


def failure(path: str, error: Exception) -> BadImage:
    if isinstance(error, FileNotFoundError) or "\0" in path:
        return BadImage(path, "missing")
    cause = getattr(error, "strerror", None)  # the system's errors have one, and Pillow's have none
    return BadImage(path, f"unreadable: {cause}" if cause else "corrupt")


def _too_large(path: str) -> BadImage:
    return BadImage(path, f"past the limit of {MAX_PIXELS:,} pixels")


def _jpeg(path: str, file: BinaryIO, length: int, tail: bytes) -> tuple[int, int, int]:
    """Walks the segments up to the pixels, several times faster than Pillow opens the file. Pools are mostly JPEG."""
    width = height = 0
    metadata = []
    for _ in range(100_000):
        if len(head := file.read(4)) < 4:
            raise BadImage(path, "truncated")
        marker, size = head[1], max(0, (head[2] << 8 | head[3]) - 2)
        if head[0] != 0xFF or marker in (0, 0xFF):  # filler between segments
            file.seek(-3, os.SEEK_CUR)
        elif marker == 0xDA:
            break
        elif marker in _JPEG_FRAMES:
            frame = file.read(size)
            height, width = int.from_bytes(frame[1:3]), int.from_bytes(frame[3:5])
        elif marker == 0xE1:
            metadata.append(file.read(size))
        else:
            file.seek(size, os.SEEK_CUR)
    if marker != 0xDA or not width * height:
        raise BadImage(path, "corrupt")
    if width * height > MAX_PIXELS:
        raise _too_large(path)
    # The end marker cannot occur among the coded pixels. Trailing data, such as a phone's video, may follow it.
    ended = b"\xff\xd9" in tail[max(0, file.tell() - length + len(tail)) :] or b"\xff\xd9" in file.read()
    tags = [orientation(part) if part.startswith(b"Exif") else 1 for part in metadata]
    tag = max(tags, default=1)
    if ended and max(tags[1:], default=1) <= 4:  # versions of OpenCV differ over EXIF that does not come first
        return (height, width, tag) if tag > 4 else (width, height, tag)
    file.seek(0)
    data = file.read()
    if not ended and data.endswith(bytes(64)):  # space that a download never filled
        raise BadImage(path, "truncated")
    try:
        height, width = _decode(path, data).shape[:2]
    except BadImage as error:
        raise BadImage(path, "corrupt" if ended else "truncated") from error
    return width, height, tag


def _other(path: str, file: BinaryIO, length: int, tail: bytes) -> tuple[int, int, int]:
    with warnings.catch_warnings(action="ignore"):
        image = Image.open(file)
    width, height = image.size  # Pillow turns a TIFF's size itself
    if width * height > MAX_PIXELS:
        raise _too_large(path)
    if image.format not in _OPENCV_FORMATS or (image.format == "TIFF" and image.mode == "F"):
        raise BadImage(path, f"unreadable: OpenCV does not decode this kind of {image.format} file")
    exif, whole = image.info.get("exif") if image.format in ("PNG", "WEBP") else None, True
    tag = orientation(exif) if exif else 1
    in_doubt = image.format == "WEBP" and tag > 4  # only later versions of OpenCV turn these
    if image.format == "PNG":
        file.seek(max(0, length - 2**16 - _TAIL) if b"IEND" in tail else 0)
        end = file.read()
        whole = b"\0\0\0\0IEND\xaeB`\x82" in end
        in_doubt = not exif and b"eXIf" in end  # it may follow the pixels
    elif image.format == "BMP":
        file.seek(2)
        if int.from_bytes(file.read(4), "little") > length:  # some writers state it wrongly
            image.load()
    elif isinstance(image, tiff.TiffImageFile):
        starts = image.tag_v2.get(tiff.STRIPOFFSETS) or image.tag_v2.get(tiff.TILEOFFSETS, ())
        sizes = image.tag_v2.get(tiff.STRIPBYTECOUNTS) or image.tag_v2.get(tiff.TILEBYTECOUNTS, ())
        whole = all(start + size <= length for start, size in zip(starts, sizes, strict=False))
    if not whole:
        raise BadImage(path, "truncated")
    if in_doubt:
        height, width = _decode(path, Path(path).read_bytes()).shape[:2]
        return width, height, tag
    return (height, width, tag) if tag > 4 else (width, height, tag)
