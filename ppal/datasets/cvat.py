"""CVAT's XML, for images and for video."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element

from ppal.datasets.documents import parse_xml
from ppal.datasets.folders import files_in
from ppal.datasets.frames import Frame, ellipse, enclosing, task_of, turned
from ppal.datasets.images import SUFFIXES
from ppal.datasets.inventory import Inventory
from ppal.datasets.pairing import listed_part
from ppal.datasets.records import Box, Corners, Part, flag, number, read_bytes, stated_size
from ppal.datasets.split_names import split_of
from ppal.errors import PpalError, some

IGNORE_ATTRIBUTES = ("difficult", "iscrowd", "is_crowd")


def read_cvat(inventory: Inventory, path: Path, split: str) -> list[Part]:
    """A project's subsets are its splits, if their names tell so."""
    root = parse_xml(read_bytes(path), path)
    if root.tag != "annotations":
        raise PpalError(f"{path}: not a CVAT file: its root is <{root.tag}>; for VOC, name the folder")
    frames = image_frames(root, str(path)) + _track_frames(root, path)
    classes = [name for label in root.iterfind("meta/*/labels/label") if (name := label.findtext("name", "").strip())]
    subsets: dict[str, list[Frame]] = {}
    for frame in frames:
        subsets.setdefault(frame.subset, []).append(frame)
    splits = {subset: (len(subsets) > 1 and split_of(subset)) or split for subset in subsets}
    task = task_of(frames)
    parts = [listed_part(inventory, path, splits[subset], found, task, classes) for subset, found in subsets.items()]
    return parts or [listed_part(inventory, path, split, [], task, classes)]


def image_frames(root: Element, source: str) -> list[Frame]:
    frames = []
    for index, image in enumerate(root.iterfind("image"), 1):
        name = image.get("name", "").strip().replace("\\", "/")
        frame = Frame(name, name or f"image {index}", subset=image.get("subset", ""))
        try:
            if not name:
                raise PpalError("name is missing")
            frame.size = stated_size(image.get("width"), image.get("height"))
            for count, shape in enumerate(image, 1):
                _add(frame, shape, shape.get("label", ""), f"{name}: shape {count}")
        except PpalError as error:
            raise PpalError(f"{source}: {frame.place}: {error}") from error
        frames.append(frame)
    return frames


def _track_frames(root: Element, path: Path) -> list[Frame]:
    """The frames that tracks reach, and the others that were saved. CVAT writes a track's box for every frame."""
    tracks = root.findall("track")
    if not tracks:
        return []
    if len(tasks := {track.get("task_id") for track in tracks}) > 1:
        raise PpalError(f"{path}: holds the videos of the tasks {some(sorted(map(str, tasks)))}; export each task")
    saved = files_in(path.parent / "images", SUFFIXES, deep=True) or files_in(path.parent, SUFFIXES)
    names = {int(found[1]): image for image in saved if (found := re.fullmatch(r"frame_(\d+)", image.stem))}
    size = stated_size(*(root.findtext(f"meta//original_size/{side}") for side in ("width", "height")))
    frames = {at: Frame(image.relative_to(path.parent).as_posix(), f"frame {at}", size) for at, image in names.items()}
    for index, track in enumerate(tracks, 1):
        try:
            for shape in track:
                at = round(number(shape.get("frame"), "frame"))
                if not flag(shape.get("outside"), "outside"):
                    frame = frames.setdefault(at, Frame(f"images/frame_{at:06d}.PNG", f"frame {at}", size))
                    _add(frame, shape, track.get("label", ""), f"track {index}: frame {at}")
        except PpalError as error:
            raise PpalError(f"{path}: track {index}: {error}") from error
    return list(frames.values())


def _add(frame: Frame, shape: Element, label: str, place: str) -> None:
    label = label.strip()
    if not label and shape.tag in ("box", "tag"):
        raise PpalError(f"a {shape.tag} has no label")
    if shape.tag == "tag":
        frame.tags.append(label)
    elif label and (corners := _corners(shape)):
        marks = (item for item in shape.iterfind("attribute") if item.get("name") in IGNORE_ATTRIBUTES)
        frame.boxes.append(Box(label, corners, place, any(flag(item.text, str(item.get("name"))) for item in marks)))
    else:
        frame.unread.append(shape.tag if label else f"unlabelled {shape.tag}")


def _corners(shape: Element) -> Corners | None:
    def four(*names: str) -> Corners:
        a, b, c, d = (number(shape.get(name), name) for name in names)
        return a, b, c, d

    degrees = number(shape.get("rotation") or 0, "rotation")
    if shape.tag == "box":
        return turned(four("xtl", "ytl", "xbr", "ybr"), degrees)
    if shape.tag == "ellipse":
        return ellipse(*four("cx", "cy", "rx", "ry"), degrees)
    if shape.tag == "mask":
        x, y, width, height = four("left", "top", "width", "height")
        return x, y, x + width, y + height
    if shape.tag == "polygon":
        points = [point.partition(",") for point in shape.get("points", "").split(";")]
        return enclosing([number(x, "a point") for x, _, _ in points], [number(y, "a point") for _, _, y in points])
    return None
