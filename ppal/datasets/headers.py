"""What each image format's header says, read without decoding the pixels."""

import os
import warnings
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from PIL import ExifTags, Image
from PIL import TiffImagePlugin as tiff
lazy import pillow_heif

from ppal.datasets.tiffs import GREY, INVERTED_GREY, PLANAR, RGB, read_tags

TAIL = 4096

_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_OPENCV_FORMATS = frozenset({"PNG", "WEBP", "BMP", "GIF", "PPM", "JPEG2000"})
_UNSIGNED, _SIGNED, _FLOAT = 1, 2, 3  # TIFF's sample formats
_TIFF_BITS = {_UNSIGNED: (1, 2, 4, 8, 10, 12, 14, 16, 32, 64), _SIGNED: (8, 16, 32, 64), _FLOAT: (32, 64)}
_COMMON_COMPRESSIONS = (1, 2, 3, 4, 5, 7, 8, 32773, 32946)  # none, fax, LZW, JPEG, Deflate and PackBits
_GDAL_NODATA = 42113


class Refused(Exception):
    """Raised with a reason that completes "the image is"."""


class Stored(NamedTuple):
    """How a file holds its image."""

    format: str  # as Pillow names it
    width: int  # once upright
    height: int
    bits: int = 8
    orientation: int = 1  # EXIF's, of a JPEG, PNG or WebP
    doubt: str = ""  # if set, only decoding tells the size; and this is the reason, should that fail
    turn: int = 1  # an orientation that the decoder leaves to us, numbered as EXIF's
    signed: bool = False
    inverted: bool = False  # zero is white
    coded: bool = False  # as a palette or CMYK, say, which OpenCV turns into 8-bit colours
    misread: bool = False  # by OpenCV, unless it gets `tiffs.retagged`
    no_data: float | None = None

    @property
    def deep(self) -> bool:
        return (self.bits > 8 or self.signed) and not self.coded


def read_header(file: BinaryIO, length: int) -> Stored:
    """Go by the content, since names mislead. A malformed file raises `Refused`, or whatever its parser raises."""
    start = file.read(16)
    if start.startswith(b"\xff\xd8"):
        return _jpeg(file, length)
    file.seek(0)
    with warnings.catch_warnings(action="ignore"):
        if start[:4] in tiff.PREFIXES:
            return _tiff(file, length)
        return _heif(file, length) if start[4:8] == b"ftyp" else _other(file, length)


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


def _upright(width: int, height: int, tag: int) -> tuple[int, int]:
    return (height, width) if 5 <= tag <= 8 else (width, height)


def _read_at(file: BinaryIO, start: int, count: int = -1) -> bytes:
    file.seek(max(0, start))
    return file.read(count)


def _jpeg(file: BinaryIO, length: int) -> Stored:
    """Walks the segments up to the pixels, several times faster than Pillow opens the file. Pools are mostly JPEG."""
    width = height = bits = 0
    metadata = []
    file.seek(2)
    for _ in range(100_000):
        if len(head := file.read(4)) < 4:
            raise Refused("truncated")
        marker, size = head[1], max(0, (head[2] << 8 | head[3]) - 2)
        if head[0] != 0xFF or marker in (0, 0xFF):  # filler between segments
            file.seek(-3, os.SEEK_CUR)
        elif marker == 0xDA:
            break
        elif marker in _JPEG_FRAMES:
            frame = file.read(size)
            bits, height, width = int.from_bytes(frame[:1]), int.from_bytes(frame[1:3]), int.from_bytes(frame[3:5])
        elif marker == 0xE1:
            metadata.append(file.read(size))
        else:
            file.seek(size, os.SEEK_CUR)
    if marker != 0xDA or not width * height:
        raise Refused("corrupt")
    # The end marker cannot occur among the coded pixels. Trailing data, such as a phone's video, may follow it.
    pixels = file.tell()
    tail = _read_at(file, max(pixels, length - TAIL))
    ended = b"\xff\xd9" in tail or b"\xff\xd9" in _read_at(file, pixels)
    if not ended and tail.endswith(bytes(64)):  # space that a download never filled
        raise Refused("truncated")
    tags = [orientation(part) if part.startswith(b"Exif") else 1 for part in metadata]
    tag, doubt = max(tags, default=1), ""
    if not ended:
        doubt = "truncated"
    elif bits in (12, 16):
        doubt = _unsupported(f"this {bits}-bit JPEG")
    elif max(tags[1:], default=1) > 4:  # versions of OpenCV differ over EXIF that does not come first
        doubt = "corrupt"
    return Stored("JPEG", *_upright(width, height, tag), bits, tag, doubt)


def _unsupported(kind: str) -> str:
    return f"unreadable: OpenCV does not decode {kind}"


def _tiff(file: BinaryIO, length: int) -> Stored:
    tags = read_tags(file)
    starts = tags.get(tiff.STRIPOFFSETS) or tags[tiff.TILEOFFSETS]
    sizes = tags.get(tiff.STRIPBYTECOUNTS) or tags.get(tiff.TILEBYTECOUNTS, ())
    if any(first + size > length for first, size in zip(starts, sizes, strict=False)):
        raise Refused("truncated")
    bits, kind = tags.get(tiff.BITSPERSAMPLE, (1,))[0], tags.get(tiff.SAMPLEFORMAT, (_UNSIGNED,))[0]
    if bits not in _TIFF_BITS.get(kind, ()):
        numbers = {_UNSIGNED: "integers", _SIGNED: "signed integers", _FLOAT: "floats"}.get(kind, "complex numbers")
        raise Refused(_unsupported(f"a TIFF of {bits}-bit {numbers}"))
    bands, colours = tags.get(tiff.SAMPLESPERPIXEL, 1), tags.get(tiff.PHOTOMETRIC_INTERPRETATION, GREY)
    planar = bands > 1 and tags.get(tiff.PLANAR_CONFIGURATION) == PLANAR
    if bands > 4 or (bands == 2 and bits > 8 and not planar):
        raise Refused(f"unreadable: a TIFF of {bands} bands; save one or three of them")
    no_data = None
    with suppress(KeyError, ValueError):
        no_data = float(tags[_GDAL_NODATA])
    size = _upright(tags[tiff.IMAGEWIDTH], tags[tiff.IMAGELENGTH], tags.get(ExifTags.Base.Orientation, 1))
    compression, doubt = tags.get(tiff.COMPRESSION, 1), ""
    if compression not in _COMMON_COMPRESSIONS:
        doubt = _unsupported(f"a TIFF with the compression {tiff.COMPRESSION_INFO.get(compression, compression)}")
    if colours not in (INVERTED_GREY, GREY, RGB):
        doubt = _unsupported(f"a TIFF of {bits} bits that is neither grey nor RGB") if bits > 8 else doubt
        return Stored("TIFF", *size, bits, doubt=doubt, coded=True)
    stored = Stored("TIFF", *size, bits, signed=kind != _UNSIGNED, inverted=colours == INVERTED_GREY, no_data=no_data)
    return stored._replace(doubt=doubt, misread=stored.deep and (planar or (bands >= 3 and colours != RGB)))


def _heif(file: BinaryIO, length: int) -> Stored:
    """HEIC and AVIF. Their container states the rotation, and EXIF's, which only repeats it, must not be heeded."""
    boxes: dict[bytes, tuple[int, int]] = {}  # by type, the start and the size
    at = 0
    while at + 8 <= length and not {b"meta", b"mdat"} <= boxes.keys():
        head = _read_at(file, at, 16)
        size = int.from_bytes(head[:4])
        size = {0: length - at, 1: int.from_bytes(head[8:])}.get(size, size)
        if size < 8 or len(boxes) > 100:
            raise Refused("corrupt")
        if at + size > length:
            raise Refused("truncated")
        boxes[head[4:8]] = at, size
        at += size
    brands = _read_at(file, *boxes[b"ftyp"])
    file.seek(0)
    if b"avif" not in brands and b"avis" not in brands:
        heic = pillow_heif.open_heif(file)
        return Stored("HEIF", heic.size[0], heic.size[1], heic.info["bit_depth"])
    image = Image.open(file, formats=["AVIF"])
    turn = orientation(image.info.get("exif"))  # Pillow puts the container's there
    flags = _read_at(file, *boxes[b"meta"]).partition(b"av1C")[2][2]
    bits = {0x40: 10, 0x60: 12}.get(flags & 0x60, 8)  # AV1's high_bitdepth and twelve_bit
    return Stored("AVIF", *_upright(*image.size, turn), bits, turn=turn)


def _other(file: BinaryIO, length: int) -> Stored:
    image = Image.open(file)
    if image.format not in _OPENCV_FORMATS:
        raise Refused(_unsupported(f"this kind of {image.format} file"))
    exif = image.info.get("exif") if image.format in ("PNG", "WEBP") else None
    tag, bits = orientation(exif) if exif else 1, 8
    in_doubt = image.format == "WEBP" and tag > 4  # only later versions of OpenCV turn these
    if image.format == "PNG":
        bits = 8 if image.mode == "P" else _read_at(file, 24, 1)[0]
        end = _read_at(file, length - 2**16 - TAIL)
        if b"IEND" not in end[-TAIL:]:
            end = _read_at(file, 0)
        if b"\0\0\0\0IEND\xaeB`\x82" not in end:
            raise Refused("truncated")
        in_doubt = not exif and b"eXIf" in end  # it may follow the pixels
    elif image.format == "BMP":
        if int.from_bytes(_read_at(file, 2, 4), "little") > length:  # some writers state it wrongly
            image.load()
    elif image.format == "PPM":
        layout = image.tile[0].args  # it ends with the largest value, unless that is 255 or the mode tells it
        largest = layout[-1] if isinstance(layout, tuple) else 255
        bits = {"F": 32, "I": 16, "1": 1}.get(image.mode, 16 if largest > 255 else 8)
    elif image.format == "JPEG2000":
        sizes = _read_at(file, 0, 2**16).partition(b"\xff\x4f\xff\x51")[2]
        bits = (sizes[38] & 0x7F) + 1 if sizes else 8
    return Stored(image.format, *_upright(*image.size, tag), bits, tag, "corrupt" if in_doubt else "")
