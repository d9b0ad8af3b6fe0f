"""Images as annotation tools can show them."""

import io

from PIL import Image

from ppal.datasets import Images
from ppal.datasets.headers import orientation
from ppal.datasets.images import is_ordinary
from ppal.errors import explained

_SUFFIXES = {"JPEG": ".jpg", "PNG": ".png"}


def for_browsers(images: Images, row: int) -> tuple[str, bytes]:
    """The file itself if every tool shows it as the model sees it; or else the model's pixels, as JPEG or PNG."""
    pixels, kind = images.rgb(row), "PNG"
    if images.pixels is None:
        with explained(f"cannot read {images.paths[row]}"):
            content = images.content(row)
            if content.startswith(b"\xff\xd8") or content[4:8] == b"ftyp":  # a phone's HEIC would be vast as a PNG
                kind = "JPEG"
            if content.startswith((b"\xff\xd8", b"\x89PNG")) and is_ordinary(images.paths[row]) and _as_stored(content):
                return _SUFFIXES[kind], content
    output = io.BytesIO()
    Image.fromarray(pixels).save(output, kind, quality=95, subsampling=0, compress_level=3)
    return _SUFFIXES[kind], output.getvalue()


def _as_stored(content: bytes) -> bool:
    """Whether no tool would turn or blend a JPEG or PNG. They differ over the orientation in XMP and in a PNG."""
    image = Image.open(io.BytesIO(content))
    upright = orientation(image.info.get("exif")) == 1 and b"eXIf" not in content and b":Orientation" not in content
    return upright and image.format != "MPO" and image.mode in ("RGB", "L") and "transparency" not in image.info
