"""A TIFF's tags, and new ones for the deep TIFFs that OpenCV misreads.

It scrambles bands that lie one after another, and blends those that are not declared to be RGB, as GDAL leaves them.
"""

import io
import struct
from collections.abc import Iterator
from typing import BinaryIO

from PIL import ExifTags
from PIL import TiffImagePlugin as tiff

INVERTED_GREY, GREY, RGB = 0, 1, 2  # photometric interpretations
PLANAR = 2

_LONG = 4  # the type of a tag's values
_SHARED = (
    *(tiff.IMAGEWIDTH, tiff.IMAGELENGTH, tiff.ROWSPERSTRIP, tiff.TILEWIDTH, tiff.TILELENGTH),
    *(tiff.COMPRESSION, tiff.PREDICTOR, ExifTags.Base.Orientation),
)
_BY_BAND = (
    *(tiff.BITSPERSAMPLE, tiff.SAMPLEFORMAT),
    *(tiff.STRIPOFFSETS, tiff.STRIPBYTECOUNTS, tiff.TILEOFFSETS, tiff.TILEBYTECOUNTS),
)


def read_tags(file: BinaryIO) -> tiff.ImageFileDirectory_v2:
    """Those of the first page. Pillow would open no colour image of floats or of signed integers."""
    start = file.read(16)
    tags = tiff.ImageFileDirectory_v2(start if b"+" in start[2:4] else start[:8])  # BigTIFF's header is longer
    file.seek(tags.next)
    tags.load(file)
    return tags


def retagged(content: bytes) -> Iterator[bytes]:
    """Interleaved bands as one RGB file. Planar ones as a grey file each: the first three, or the first of two."""
    tags = read_tags(io.BytesIO(content))
    bands = tags[tiff.SAMPLESPERPIXEL]
    shared: dict[int, tuple[int, ...]] = {tag: (tags[tag],) for tag in _SHARED if tag in tags}
    lists = {tag: tags[tag] for tag in _BY_BAND if tag in tags}
    if tags.get(tiff.PLANAR_CONFIGURATION) != PLANAR:
        colours = {tiff.PHOTOMETRIC_INTERPRETATION: (RGB,), tiff.SAMPLESPERPIXEL: (bands,)}
        yield _with_tags(content, shared | lists | colours | ({tiff.EXTRASAMPLES: (0,)} if bands == 4 else {}))
        return
    for band in range(3 if bands >= 3 else 1):
        own = shared | {tiff.PHOTOMETRIC_INTERPRETATION: (GREY,)}
        for tag, values in lists.items():
            each = len(values) // bands  # 0 where one value stands for all bands
            own[tag] = values[band * each : (band + 1) * each] or values
        yield _with_tags(content, own)


def _with_tags(content: bytes, tags: dict[int, tuple[int, ...]]) -> bytes:
    """The same pixel data, at the same offsets, with a new directory after it."""
    order = "<" if content.startswith(b"II") else ">"
    entries, lists = b"", b""
    for tag, values in sorted(tags.items()):
        value_or_offset = values[0] if len(values) == 1 else len(content) + len(lists)
        entries += struct.pack(f"{order}HHII", tag, _LONG, len(values), value_or_offset)
        lists += struct.pack(f"{order}{len(values)}I", *values)
    header = content[:2] + struct.pack(f"{order}HI", 42, len(content) + len(lists))
    return b"".join([header, memoryview(content)[8:], lists, struct.pack(f"{order}H", len(tags)), entries, bytes(4)])
