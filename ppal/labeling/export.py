"""Writing a batch's folder."""

import csv
import io
import json
from pathlib import Path

import numpy as np
from PIL import Image

from ppal.cells import as_text
from ppal.datasets import IGNORE_MARK, Images
from ppal.datasets.images import decode, orientation
from ppal.errors import explained
from ppal.files import write_bytes
from ppal.labeling import cvat, label_studio
from ppal.labeling.batch import MANIFEST, Batch, write_manifest
from ppal.labeling.sheets import write_sheets


def write_batch(batch: Batch, folder: Path, root: Path) -> None:
    """Write everything that annotators need into `folder`. It is whole once it has its manifest.

    `root` is the folder of the images, which the manifest's paths count from.
    """
    write_bytes(folder / IGNORE_MARK, b"")
    (folder / MANIFEST).unlink(missing_ok=True)
    files = []
    for row in range(len(batch.images)):
        suffix, content = _for_browsers(batch.images, row)
        files.append(folder / label_studio.IMAGES / f"{batch.stem(row)}{suffix}")
        write_bytes(files[-1], content)
    write_bytes(folder / "picks.csv", _picks(batch).encode("utf-8-sig"))  # the mark tells Excel the encoding
    write_sheets(batch, files, folder)
    urls = [label_studio.local_url(folder, file) for file in files]
    tasks = [label_studio.task(batch, row, url) for row, url in enumerate(urls)]
    write_bytes(folder / "label-studio/tasks.json", json.dumps(tasks).encode())
    write_bytes(folder / "label-studio/config.xml", label_studio.config(batch).encode())
    cvat.write_archives(batch, files, folder)
    write_manifest(batch, folder, root)


def _for_browsers(images: Images, row: int) -> tuple[str, bytes]:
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


def _picks(batch: Batch) -> str:
    columns = list(dict.fromkeys(name for reasons in batch.reasons for name in reasons))
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(["rank", "image", *map(as_text, columns), "sent_as"])
    for row, (name, reasons) in enumerate(zip(batch.images.names, batch.reasons, strict=True)):
        values = (f"{reasons[column]:.6g}" if np.isfinite(reasons.get(column, np.nan)) else "" for column in columns)
        table.writerow([row + 1, as_text(name), *values, batch.stem(row)])
    return text.getvalue()
