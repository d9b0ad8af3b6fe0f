"""What an annotation tool says of one image, and data sets made of that."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ppal.datasets.records import Box, Corners, Part, Problem, Record

UNKNOWN = "(unknown)"  # the label by which an annotator says that an image is irrelevant, or of no known class
MAX_FRACTION = 1.01  # of an image's side, with rounding


@dataclass
class Frame:
    name: str
    place: str
    size: tuple[int, int] | None = None  # as stated
    boxes: list[Box] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)  # labels of the whole image
    unread: list[str] = field(default_factory=list)  # kinds of shape that enclose no object, such as points
    relative: bool = False  # corners are fractions of the image's size
    subset: str = ""
    path: str = ""  # of the image, once it has been found
    source: str = ""  # its own annotation file, in formats that have one an image

    @property
    def unknown(self) -> bool:
        return UNKNOWN in self.tags or any(box.label == UNKNOWN for box in self.boxes)


def enclosing(xs: Sequence[float], ys: Sequence[float]) -> Corners:
    return min(xs), min(ys), max(xs), max(ys)


def turned(corners: Corners, degrees: float, pivot: tuple[float, float] | None = None) -> Corners:
    """The box that encloses `corners` once they are turned clockwise, by default about their centre."""
    if not degrees % 360:
        return corners
    x1, y1, x2, y2 = corners
    px, py = pivot or ((x1 + x2) / 2, (y1 + y2) / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    arms = [(x - px, y - py) for x in (x1, x2) for y in (y1, y2)]
    return enclosing([px + x * cos - y * sin for x, y in arms], [py + x * sin + y * cos for x, y in arms])


def ellipse(x: float, y: float, rx: float, ry: float, degrees: float) -> Corners:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    across, down = math.hypot(rx * cos, ry * sin), math.hypot(rx * sin, ry * cos)
    return x - across, y - down, x + across, y + down


def take_as_fractions(frames: list[Frame]) -> None:
    """Where no corner in a file is past 1, they are fractions of the image, and not pixels."""
    if 0 < max((max(box.corners) for frame in frames for box in frame.boxes), default=0) <= MAX_FRACTION:
        for frame in frames:
            frame.relative = True


def task_of(frames: list[Frame]) -> str:
    tagged = any(tag != UNKNOWN for frame in frames for tag in frame.tags)
    return "classification" if tagged and not any(frame.boxes for frame in frames) else "detection"


def part_of(path: Path, split: str, task: str, classes: Iterable[str], frames: list[Frame]) -> Part:
    """`classes` are those that the file declares, to which any others in use are added."""
    source = str(path)
    part = Part(split, path, [], [], task=task)
    left_out: Counter[str] = Counter()
    for frame in frames:
        record = Record(frame.name, frame.path, frame.source or source, frame.boxes, frame.size, frame.relative)
        part.files += [record.path, record.source]
        left_out.update(f"{kind} shapes give no box" for kind in frame.unread)
        if frame.unknown:
            left_out[f"images are marked {UNKNOWN}"] += 1
        elif task == "detection":
            part.records.append(record)
        elif not frame.tags:
            left_out["images have no class"] += 1
        elif len(set(frame.tags)) > 1:
            fault = f"{frame.name} has several classes; keep one"
            part.problems.append(Problem(record.source, frame.place, fault, fatal=True))
        else:
            record.boxes, record.relative = [Box(frame.tags[0], (0, 0, 1, 1), frame.place)], True
            part.records.append(record)
    part.problems += [Problem(source, "", f"{count} {what}; left out") for what, count in left_out.items()]
    used = sorted({box.label for record in part.records for box in record.boxes})
    part.classes = [name for name in dict.fromkeys([*classes, *used]) if name != UNKNOWN]
    return part
