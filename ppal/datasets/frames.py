"""What an annotation tool says of one image, and data sets made of that."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ppal.datasets.dataset import base_name
from ppal.datasets.images import as_on_disk
from ppal.datasets.records import Box, Corners, Part, Problem, Record

UNKNOWN = "(unknown)"  # the label by which an annotator says that an image is irrelevant, or of no known class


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


def locate(path: Path, subset: str, names: list[str]) -> list[tuple[str, str]]:
    """The name and the path of each image that the annotation file `path` lists.

    They are in the nearby folder that holds most of a sample of them, with their own folders or else without.
    """
    sample = names[:: len(names) // 20 + 1]
    places = [
        (root / inner, flat)
        for flat in (False, True)
        for root in path.parents[:3]
        for inner in (subset, f"images/{subset}", "", "images", "data", "JPEGImages")
    ]

    def found(place: tuple[Path, bool]) -> int:
        folder, flat = place
        paths = (as_on_disk(str(folder / (base_name(name) if flat else name))) for name in sample)
        return sum(map(os.path.isfile, paths))

    best = max(places, key=found)
    folder, flat = best if found(best) else (path.parent, False)
    prefix = os.path.join(folder, "")  # noqa: PTH118  (a hot path)
    return [
        (name, name if name.startswith("/") else prefix + name) for name in (map(base_name, names) if flat else names)
    ]


def task_of(frames: list[Frame]) -> str:
    tagged = any(tag != UNKNOWN for frame in frames for tag in frame.tags)
    return "classification" if tagged and not any(frame.boxes for frame in frames) else "detection"


def part_of(path: Path, split: str, task: str, classes: list[str], frames: list[Frame]) -> Part:
    """`classes` are those that the file declares, to which any others in use are added."""
    source = str(path)
    part = Part(split, path, [], [], task=task)
    left_out: Counter[str] = Counter()
    places = locate(path, frames[0].subset if frames else "", [frame.name for frame in frames])
    for frame, (name, image) in zip(frames, places, strict=True):
        record = Record(name, image, source, frame.boxes, frame.size, frame.relative)
        left_out.update(f"{kind} shapes give no box" for kind in frame.unread)
        if frame.unknown:
            left_out[f"images are marked {UNKNOWN}"] += 1
        elif task == "detection":
            part.records.append(record)
        elif not frame.tags:
            left_out["images have no class"] += 1
        elif len(set(frame.tags)) > 1:
            part.problems.append(Problem(source, frame.place, f"{name} has several classes; keep one", fatal=True))
        else:
            record.boxes, record.relative = [Box(frame.tags[0], (0, 0, 1, 1), frame.place)], True
            part.records.append(record)
    part.problems += [Problem(source, "", f"{count} {what}; left out") for what, count in left_out.items()]
    used = sorted({box.label for record in part.records for box in record.boxes})
    part.classes = [name for name in dict.fromkeys([*classes, *used]) if name != UNKNOWN]
    return part
