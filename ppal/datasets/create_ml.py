"""Apple Create ML's JSON: a list of images, in which each box is given by its centre. labelImg writes one an image."""

from pathlib import Path
from typing import Any

from ppal.datasets.documents import objects, parse_json
from ppal.datasets.frames import Frame, take_as_fractions
from ppal.datasets.inventory import Inventory
from ppal.datasets.pairing import listed_part
from ppal.datasets.records import Box, Part, label_text, number, read_bytes
from ppal.errors import PpalError


def read_create_ml(inventory: Inventory, path: Path, split: str) -> list[Part]:
    return [listed_part(inventory, path, split, _frames(path))]


def parse_create_ml_image(path: Path) -> Frame:
    if len(frames := _frames(path)) != 1:
        raise PpalError(f"describes {len(frames)} images, where the files beside it describe one each")
    return frames[0]


def _frames(path: Path) -> list[Frame]:
    frames = []
    for index, item in enumerate(objects(parse_json(read_bytes(path), path), f"{path}: a Create ML file"), 1):
        entry = {key.lower(): value for key, value in item.items()}
        name = str(entry.get("imagefilename") or entry.get("image") or "").strip().replace("\\", "/")
        frame = Frame(name, name or f"image {index}")
        try:
            if not name:
                raise PpalError("'image' is missing")
            if "annotations" not in entry and "annotation" not in entry:
                raise PpalError("'annotations' is missing; for an empty image, give an empty list")
            found = objects(entry.get("annotations") or entry.get("annotation") or [], "'annotations'")
            frame.boxes = [_box(one, f"{name}: box {count}") for count, one in enumerate(found, 1)]
        except PpalError as error:
            raise PpalError(f"{path}: {frame.place}: {error}") from error
        frames.append(frame)
    take_as_fractions(frames)
    return frames


def _box(item: dict[str, Any], place: str) -> Box:
    if not isinstance(coordinates := item.get("coordinates"), dict):
        raise PpalError("a box has no 'coordinates' with x, y, width and height")
    x, y, width, height = (number(coordinates.get(key), key) for key in ("x", "y", "width", "height"))
    return Box(label_text(item.get("label")), (x - width / 2, y - height / 2, x + width / 2, y + height / 2), place)
