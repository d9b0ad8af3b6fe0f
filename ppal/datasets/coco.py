"""COCO's instances JSON."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ppal.datasets.dataset import base_name
from ppal.datasets.records import Box, Part, Problem, Record, flag, number, read_bytes, stated_size
from ppal.errors import PpalError


def read_coco(path: Path, split: str) -> Part:
    content = _load(path)
    source = str(path)
    categories = {key: _text(item, "name", path) for key, item in _by_id(content, "categories", path)}
    images = dict(_by_id(content, "images", path))
    names = {key: _file_name(item, path) for key, item in images.items()}
    folder, flat = _image_folder(path, list(names.values()))
    part = Part(split, path, list(categories.values()), [])
    records = {}
    for key, item in images.items():
        name = base_name(names[key]) if flat else names[key]
        records[key] = Record(name, os.path.join(folder, name), source)  # noqa: PTH118  (a hot path)
        try:
            records[key].size = stated_size(item.get("width"), item.get("height"))
        except PpalError as error:
            part.problems.append(Problem(source, name, str(error), fatal=True))
    for index, item in enumerate(_items(content, "annotations", path)):
        place = f"annotations[{index}]"
        try:
            image, category = _key(item.get("image_id")), _key(item.get("category_id"))
            if image not in records:
                raise PpalError(f"image_id {image} is not among the images")
            if category not in categories:
                raise PpalError(f"category_id {category} is not among the categories")
            records[image].boxes.append(_box(item, categories[category], place))
        except PpalError as error:
            part.problems.append(Problem(source, place, str(error), fatal=True))
    part.records = list(records.values())
    return part


def listed_images(path: Path) -> list[str]:
    """The file names in a COCO file's `images`. Its annotations are not looked at."""
    return [_file_name(item, path) for item in _items(_load(path), "images", path)]


def _load(path: Path) -> Any:
    data = read_bytes(path)
    try:
        return json.loads(data)
    except ValueError as error:
        raise PpalError(f"{path}: not valid JSON: {error}") from error
    except RecursionError as error:
        raise PpalError(f"{path}: nested too deeply to be a COCO file") from error


def _items(content: Any, section: str, path: Path) -> list[dict[str, Any]]:
    items = content.get(section) if isinstance(content, dict) else None
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise PpalError(f"{path}: not a COCO instances file: {section!r} must be a list of objects")
    return items


def _by_id(content: Any, section: str, path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    seen = set()
    for index, item in enumerate(_items(content, section, path)):
        key = _key(item.get("id"))
        if item.get("id") is None or key in seen:
            raise PpalError(
                f"{path}: {section}[{index}]: " + (f"the id {key} is used twice" if key in seen else "no id")
            )
        seen.add(key)
        yield key, item


def _key(value: object) -> str:
    """7, 7.0 and "7" are one id."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _text(item: dict[str, Any], key: str, path: Path) -> str:
    value = item.get(key)
    if not isinstance(value, str | int) or not str(value).strip():
        raise PpalError(f"{path}: the entry with id {item.get('id')} has no {key}")
    return str(value).strip()


def _file_name(item: dict[str, Any], path: Path) -> str:
    return _text(item, "file_name", path).replace("\\", "/")


def _box(item: dict[str, Any], label: str, place: str) -> Box:
    bbox = item.get("bbox")
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise PpalError(f"bbox is {bbox!r:.60}; expected [x, y, width, height]")
    x, y, width, height = (number(value, "bbox") for value in bbox)
    area = number(item.get("area") or 0, "area")
    return Box(label, (x, y, x + width, y + height), place, flag(item.get("iscrowd"), "iscrowd"), area)


def _image_folder(path: Path, names: list[str]) -> tuple[Path, bool]:
    """The nearby folder that holds most of a sample of the images, and whether it holds them without their folders."""
    subset = path.stem.removeprefix("instances_")
    sample = names[:: len(names) // 20 + 1]
    places = [
        (root / inner, flat)
        for flat in (False, True)
        for root in path.parents[:3]
        for inner in (subset, f"images/{subset}", "", "images", "data", "JPEGImages")
    ]

    def found(place: tuple[Path, bool]) -> int:
        folder, flat = place
        return sum(os.path.isfile(folder / (base_name(name) if flat else name)) for name in sample)  # noqa: PTH113

    best = max(places, key=found)
    return best if found(best) else (path.parent, False)
