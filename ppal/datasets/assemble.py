"""From records to a `Dataset`: the checks and repairs that all formats share."""

import re
import unicodedata
from collections import Counter

import numpy as np

from ppal.arrays import owners
from ppal.datasets.dataset import Dataset, Images, sort_key
from ppal.datasets.images import inspect
from ppal.datasets.records import Part, Problem, Record
from ppal.errors import PpalError, some

_SLACK = 1.5  # pixels past the frame that rounding and one-based corners explain


def assemble(part: Part) -> tuple[Dataset, list[Problem]]:
    """Check each image's file, then put its boxes in pixels, the right way round and inside the frame."""
    problems = list(part.problems)
    if part.packed is not None:
        return part.packed, problems
    records = sorted(part.records, key=lambda record: sort_key(record.name))
    headers = np.array([_header(record, problems) for record in records], np.int64).reshape(-1, 3)
    images = Images([r.name for r in records], [r.path for r in records], headers[:, :2], headers[:, 2])

    boxes = [box for record in records for box in record.boxes]
    image_of = owners(np.array([len(record.boxes) for record in records], np.int64))
    frames = np.tile(images.sizes[image_of], 2)
    relative = np.array([record.relative for record in records], bool)[image_of, None]
    written = np.array([box.corners for box in boxes], np.float64).reshape(-1, 4) * np.where(relative, frames, 1)
    upright = np.sort(written.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    corners = upright.clip(0, frames)
    box_areas = (corners[:, 2:] - corners[:, :2]).prod(1)
    kept = box_areas > 0
    for faulty, message in (
        (~kept, "the box has no area inside the image; left out"),
        (kept & (written != upright).any(1), "the box's corners are swapped; put right"),
        (kept & (np.abs(corners - upright) > _SLACK).any(1), "the box runs off the image; clipped"),
    ):
        problems += [Problem(records[image_of[i]].source, boxes[i].place, message) for i in np.flatnonzero(faulty)]

    tidied = {name: _tidy(name) for name in part.classes}
    classes = tuple(dict.fromkeys(tidied.values()))
    places = {name: number for number, name in enumerate(classes)}
    numbers = {written: places[name] for written, name in tidied.items()}
    folded = Counter(name.casefold() for name in classes)
    if alike := [name for name in classes if folded[name.casefold()] > 1]:
        problems.append(Problem(str(part.source), "", f"{some(alike)} differ only in case; kept as separate classes"))
    labels = np.array([numbers[box.label] for box in boxes], np.int64)
    ignored = np.array([box.ignored for box in boxes], bool)
    areas = np.array([box.area for box in boxes], np.float64)
    areas = np.where(areas > 0, areas, box_areas)
    counts = np.bincount(image_of[kept], minlength=len(records))
    columns = labels[kept], corners[kept], ignored[kept], areas[kept]
    return Dataset(images, classes, counts, *columns, part.task), problems


def _tidy(name: str) -> str:
    """Class names that look alike are one: accents composed, any run of spaces or control characters one space."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", unicodedata.normalize("NFC", name)).split())


def _header(record: Record, problems: list[Problem]) -> tuple[int, int, int]:
    if record.name.encode(errors="replace").decode() != record.name:
        problems.append(Problem(ascii(record.path), "", "the file's name is not UTF-8; rename it", fatal=True))
    try:
        header = inspect(record.path)
    except PpalError as error:
        problems.append(Problem(record.source, "", str(error), fatal=True))
        return *(record.size or (2**16, 2**16)), 0  # a stand-in frame, so that the boxes can still be counted
    if record.size and record.size != header[:2]:
        stated, real = ("×".join(map(str, size[:2])) for size in (record.size, header))
        message = f"stated to be {stated}, but the image is {real} (after EXIF rotation), so its boxes may not fit"
        problems.append(Problem(record.source, record.name, f"{message}; correct or remove the size", fatal=True))
    return header
