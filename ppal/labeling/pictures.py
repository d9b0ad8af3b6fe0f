"""Images as annotation tools can show them."""

import io

import numpy as np
from PIL import Image

from ppal.datasets import Images
from ppal.datasets.images import decode, orientation
from ppal.errors import explained


def for_browsers(images: Images, row: int) -> tuple[str, bytes]:
    """The file itself if every tool shows it as the model sees it; or else its pixels, upright and in 8-bit colour."""
    pixels, kind = images.rgb(row), "PNG"
    if images.pixels is None:
        with explained(f"cannot read {images.paths[row]}"):
            content = images.content(row)
            image = Image.open(io.BytesIO(content))
            deep = image.mode.startswith("I") or (image.format == "PNG" and content[24] == 16)
            kind = "JPEG" if image.format in ("JPEG", "MPO") else "PNG"
            # Tools differ over the orientation in XMP, and in a PNG's EXIF.
            upright = orientation(image.info.get("exif")) == 1 and not (
                b"eXIf" in content or b":Orientation" in content
            )
            plain = image.mode in ("RGB", "L") and "transparency" not in image.info and not deep
        if image.format == kind and upright and plain:
            return _SUFFIXES[kind], content
        if deep:  # a sensor's 10 or 12 bits would look black
            values = decode(images.paths[row], deep=True)[..., ::-1].clip(0)
            pixels = (values * np.float32(255 / max(1, values.max()))).round().astype(np.uint8)
    output = io.BytesIO()
    Image.fromarray(pixels).save(output, kind, quality=95, subsampling=0, compress_level=3)
    return _SUFFIXES[kind], output.getvalue()


_SUFFIXES = {"JPEG": ".jpg", "PNG": ".png"}
