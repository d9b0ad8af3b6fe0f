"""From records to a `Dataset`: the checks and repairs that all formats share."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ppal.arrays import Bools, Floats, Ints, owners
from ppal.datasets.box_checks import SLACK, check_frames, repeats
from ppal.datasets.dataset import IGNORED, Dataset, Images, sort_key
from ppal.datasets.identity import identify, user_memo
from ppal.datasets.images import BadImage, as_on_disk
from ppal.datasets.masks import check_masks, mask_classes
from ppal.datasets.records import Boxes, Part, Problem, Record
from ppal.errors import some
from ppal.progress import Progress


def assemble(part: Part, ignore: int | None = None, progress: Progress | None = None) -> tuple[Dataset, list[Problem]]:
    """Check each image's file, then put its boxes in pixels, the right way round and inside the frame."""
    problems = list(part.problems)
    if part.packed is not None:
        return part.packed, problems
    for record in part.records:
        _spell_as_on_disk(record, problems)
    paths = [record.path for record in part.records]
    files = identify(paths, user_memo("files", paths), progress or Progress())
    boxes = part.boxes or _columns(part)
    problems += check_frames(part, boxes, files.sizes)
    if deep := np.count_nonzero(files.bits > 8):
        message = f"{deep:,} images have more than 8 bits a value; the contrast of each is stretched to fill 8 bits"
        problems.append(Problem(str(part.source), "", message))
    found = zip(part.records, files.sizes.tolist(), files.digests.tolist(), strict=True)
    headers = [_header(*one, files.faults.get(row), problems) for row, one in enumerate(found)]
    keys = [sort_key(record.name) for record in part.records]
    order = sorted((row for row, header in enumerate(headers) if header), key=keys.__getitem__)
    if headers and not order:
        problems.append(Problem(str(part.source), "", "none of the images can be read", fatal=True))
    records = [part.records[row] for row in order]
    table = np.array([headers[row] for row in order], np.int64).reshape(-1, 3)
    images = Images([r.name for r in records], [r.path for r in records], table[:, :2], table[:, 2])

    rows = np.full(len(headers), -1)
    rows[order] = np.arange(len(order))
    image_of = rows[boxes.images]
    at = np.argsort(image_of, kind="stable")[np.count_nonzero(image_of < 0) :]
    image_of = image_of[at]
    written, sizes = boxes.corners[at], images.sizes[image_of]
    relative = np.array([record.relative for record in records], bool)[image_of]
    written[relative] *= np.tile(sizes[relative], 2)
    corners, kept, faults = mend(written, sizes)
    problems += [Problem(records[image_of[i]].source, boxes.place(at[i]), message) for i, message in faults]
    repeated = kept & repeats(
        np.column_stack([image_of, boxes.labels[at], corners, boxes.ignored[at], boxes.areas[at]])
    )
    if repeated.any():
        names = some(dict.fromkeys(records[row].name for row in image_of[repeated].tolist()))
        message = f"{np.count_nonzero(repeated):,} boxes are exact repeats of others, in {names}; left out"
        problems.append(Problem(str(part.source), "", message))
    kept &= ~repeated
    corners, at = corners[kept], at[kept]
    box_areas = (corners[:, 2] - corners[:, 0]) * (corners[:, 3] - corners[:, 1])
    areas = np.where(boxes.areas[at] > 0, boxes.areas[at], box_areas)
    counts = np.bincount(image_of[kept], minlength=len(records))

    named = {value: name for value, name in mask_classes(part.values, ignore).items() if name}
    classes, numbers = _numbered([named[value] for value in sorted(named)] or part.classes)
    folded = Counter(map(likeness, classes))
    if alike := [name for name in classes if folded[likeness(name)] > 1]:
        message = f"{some(alike)} differ only in case or the like; kept as separate classes"
        problems.append(Problem(str(part.source), "", message))
    dataset = Dataset(images, classes, counts, numbers[boxes.labels[at]], corners, boxes.ignored[at], areas, part.task)
    if any(record.unchecked for record in records):
        unchecked = np.zeros((len(records), len(classes)), bool)
        for row, record in enumerate(records):
            unchecked[row, numbers[list(record.unchecked)]] = True
        dataset = replace(dataset, unchecked=unchecked)
    if unlearned := sorted(set(np.unique(dataset.labels)) - set(np.unique(dataset.labels[~dataset.ignored]))):
        message = f"every box of {some(classes[label] for label in unlearned)} is marked crowd or difficult"
        problems.append(Problem(str(part.source), "", f"{message}, so none is learned from or scored"))
    if part.task == "segmentation":
        values = np.full(256, IGNORED, np.uint8)
        values[sorted(named)] = numbers
        dataset = replace(dataset, masks=[record.source for record in records], mask_values=values)
        problems += check_masks(dataset, part, ignore)
    return dataset, problems


def mend(written: Floats, sizes: Ints) -> tuple[Floats, Bools, list[tuple[int, str]]]:
    """(M, 4) boxes the right way round and inside their (M, 2) frames, which have an area, and what was done."""
    upright = np.hstack([np.minimum(written[:, :2], written[:, 2:]), np.maximum(written[:, :2], written[:, 2:])])
    corners = upright.clip(0, np.tile(sizes, 2))
    kept = (corners[:, 2] > corners[:, 0]) & (corners[:, 3] > corners[:, 1])
    faults = (
        (~kept, "the box has no area inside the image; left out"),
        (kept & (written != upright).any(1), "the box's corners are swapped; put right"),
        (kept & (np.abs(corners - upright) > SLACK).any(1), "the box runs off the image; clipped"),
    )
    return corners, kept, [(row, message) for faulty, message in faults for row in np.flatnonzero(faulty).tolist()]


def tidy(name: str) -> str:
    """Class names that look alike are one: accents composed, any run of spaces or control characters one space."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", unicodedata.normalize("NFC", name)).split())


def likeness(name: str) -> str:
    """The same for names that may be one class, mistyped."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".,;")


def _numbered(written: Iterable[str]) -> tuple[tuple[str, ...], Ints]:
    """The distinct classes, and the number of each written name."""
    places: dict[str, int] = {}
    numbers = [places.setdefault(tidy(name), len(places)) for name in written]
    return tuple(places), np.array(numbers, np.int64)


def _columns(part: Part) -> Boxes:
    boxes = [box for record in part.records for box in record.boxes]
    numbers = {name: number for number, name in enumerate(part.classes)}
    return Boxes(
        owners(np.array([len(record.boxes) for record in part.records], np.int64)),
        np.array([numbers[box.label] for box in boxes], np.int64),
        np.array([box.corners for box in boxes], np.float64).reshape(-1, 4),
        np.array([box.ignored for box in boxes], bool),
        np.zeros(len(boxes)),
        lambda row: boxes[row].place,
    )


def _spell_as_on_disk(record: Record, problems: list[Problem]) -> None:
    if not record.name.isascii() and record.name.encode(errors="replace").decode() != record.name:
        problems.append(Problem(ascii(record.path), "", "the file's name is not UTF-8; rename it", fatal=True))
    if (path := as_on_disk(record.path)) != record.path:
        record.name, record.path = "/".join(path.split("/")[-1 - record.name.count("/") :]), path


def _header(
    record: Record, size: list[int], digest: int, fault: BadImage | None, problems: list[Problem]
) -> tuple[int, int, int] | None:
    """Width, height and digest. None for a damaged image, which is passed over."""
    if fault:
        message = f"{fault}; passed over" if fault.damaged else str(fault)
        problems.append(Problem(record.source, "", message, not fault.damaged))
        # A stand-in frame, so that the boxes can still be counted.
        return None if fault.damaged else (*(record.size or (2**16, 2**16)), 0)
    if record.size and record.size != tuple(size):
        stated, real = ("×".join(map(str, one)) for one in (record.size, size))
        message = f"stated to be {stated}, but the image is {real} (after EXIF rotation), so its boxes may not fit"
        problems.append(Problem(record.source, record.name, f"{message}; correct or remove the size", fatal=True))
    return size[0], size[1], digest
