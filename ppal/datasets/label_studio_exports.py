"""Mending what Label Studio's COCO and YOLO exports get wrong."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from ppal.datasets.documents import parse_json
from ppal.datasets.images import BadImage, inspect
from ppal.datasets.records import Part, read_bytes
from ppal.errors import PpalError


def is_from_label_studio(info: object) -> bool:
    """From the `info` of a COCO file, or of the `notes.json` in a YOLO export."""
    return isinstance(info, dict) and info.get("contributor") == "Label Studio"


def has_label_studio_notes(folder: Path) -> bool:
    with suppress(PpalError):
        notes = parse_json(read_bytes(folder / "notes.json"), folder)
        return isinstance(notes, dict) and is_from_label_studio(notes.get("info"))
    return False


def leave_out_empty(part: Part) -> None:
    """These exports write a task that nobody opened just as they write one that was found to be empty."""
    boxed = set(part.boxes.images.tolist()) if part.boxes else set()
    rows = [row for row, record in enumerate(part.records) if row not in boxed and not record.boxes]
    part.leave_out(rows, "have no box, and may be pending tasks, which only Label Studio's JSON export tells apart")


def turn_as_shown(part: Part, data: bytes) -> None:
    """The COCO export states a turned photo's size as it is stored, and scales polygons by that.

    Rectangles are scaled by the size that the annotator saw. `part` has a box for each annotation in `data`.
    """
    assert part.boxes
    scales = np.ones((len(part.records), 2))
    for row, record in enumerate(part.records):
        with suppress(BadImage):
            header = inspect(record.path)
            if header.orientation > 4 and record.size == (header.height, header.width):
                record.size = header.width, header.height
                scales[row] = header.width / header.height, header.height / header.width
    if (scales != 1).any():
        items = parse_json(data, part.source)["annotations"]
        polygons = np.array([bool(item.get("segmentation")) for item in items], bool)
        part.boxes.corners[polygons] *= np.tile(scales[part.boxes.images[polygons]], 2)
