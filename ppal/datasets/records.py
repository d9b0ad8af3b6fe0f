"""What readers find in annotation files, before it is checked."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ppal.arrays import Bools, Floats, Ints
from ppal.datasets.dataset import Dataset
from ppal.errors import PpalError, some

MAX_FILE_BYTES = 2 * 2**30

Corners = tuple[float, float, float, float]


@dataclass(frozen=True)
class Problem:
    """A fault in the data. A fatal one stops a run; with any other, the message says what was done about it."""

    file: str
    place: str
    message: str
    fatal: bool = False

    def __str__(self) -> str:
        text = ": ".join(filter(None, (self.file, self.place, self.message)))
        return re.sub(r"[\x00-\x1f\x7f]", lambda found: repr(found[0])[1:-1], text)  # one line, whatever the names


class Box(NamedTuple):
    label: str
    corners: Corners
    place: str
    ignored: bool = False


@dataclass(frozen=True)
class Boxes:
    """M boxes as columns, in any order."""

    images: Ints  # indices into the records
    labels: Ints  # indices into the classes
    corners: Floats
    ignored: Bools
    areas: Floats  # 0 where none is stated
    place: Callable[[int], str]


@dataclass(slots=True)
class Record:
    """One image as its annotation file describes it."""

    name: str
    path: str
    source: str  # the annotation file, or the mask
    boxes: Sequence[Box] = ()
    size: tuple[int, int] | None = None  # as stated
    relative: bool = False  # corners are fractions of the image's size
    unchecked: Sequence[int] = ()  # indices into the classes that nobody looked for here


@dataclass
class Part:
    """One split as read: `train`, `trainval`, `val` or `test`; or empty, until all are read, if nothing tells."""

    split: str
    source: Path
    classes: list[str]
    records: list[Record]
    problems: list[Problem] = field(default_factory=list)
    task: str = "detection"
    packed: Dataset | None = None  # in place of records, from a set that has no image files to check
    boxes: Boxes | None = None  # in place of the records' own
    values: dict[int, str | None] = field(default_factory=dict)  # for masks: each value's class, if it has one
    files: list[str] = field(default_factory=list)  # others that it accounts for, such as images that a note names

    def leave_out(self, rows: list[int], why: str) -> None:
        """Drop these records, with a note that they `why`."""
        if not rows:
            return
        dropped = [self.records[row] for row in rows]
        message = f"{len(rows):,} images ({some(record.name for record in dropped)}) {why}; left out"
        self.problems.append(Problem(str(self.source), "", message))
        self.files += [path for record in dropped for path in (record.path, record.source)]
        kept = np.ones(len(self.records), bool)
        kept[rows] = False
        self.records = list(compress(self.records, kept))
        if boxes := self.boxes:
            at = np.flatnonzero(kept[boxes.images])
            images = (np.cumsum(kept) - 1)[boxes.images[at]]
            columns = boxes.labels[at], boxes.corners[at], boxes.ignored[at], boxes.areas[at]
            self.boxes = Boxes(images, *columns, lambda row: boxes.place(int(at[row])))


def read_bytes(path: Path) -> bytes:
    if not path.is_file():
        raise PpalError(f"{path}: no such file")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise PpalError(f"{path}: larger than the limit of {MAX_FILE_BYTES // 2**30} GiB for an annotation file")
    return path.read_bytes()


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise PpalError(f"{path}: not UTF-8 text; save it as UTF-8") from error


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that hold anything, stripped, with their numbers."""
    return [(number, line.strip()) for number, line in enumerate(read_text(path).splitlines(), 1) if line.strip()]


def number(value: object, what: str) -> float:
    """A finite number from a number or its text."""
    try:
        result = float(value)  # type: ignore[arg-type]
    except TypeError, ValueError, OverflowError:
        result = math.nan
    if not math.isfinite(result):
        raise PpalError(f"{what} is missing" if value is None else f"{what} is {value!r:.40}, not a finite number")
    return result


def label_text(value: object) -> str:
    """A class's name from JSON, where it may be a number."""
    if not isinstance(value, str | int) or not (text := str(value).strip()):
        raise PpalError("the label is missing" if value in (None, "") else f"the label is {value!r:.40}, not a name")
    return text


def flag(value: object, what: str) -> bool:
    """Yes or no, as tools spell it. An absent flag is no."""
    word = str(value).strip().lower()
    if word in ("none", "", "false", "unspecified"):
        return False
    return word == "true" or number(value, what) != 0


def stated_size(width: object, height: object) -> tuple[int, int] | None:
    """The size that a file states. Tools leave it out, or write 0, when they do not know it."""
    size = round(number(width or 0, "width")), round(number(height or 0, "height"))
    if max(size) >= 2**31:
        raise PpalError(f"the size {width!s:.20}×{height!s:.20} is not an image's")
    return size if min(size) > 0 else None
