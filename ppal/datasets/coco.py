"""COCO's instances JSON."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ppal.arrays import Ints, owners
from ppal.datasets.cvat import IGNORE_ATTRIBUTES
from ppal.datasets.dataset import Dataset
from ppal.datasets.documents import objects, parse_json
from ppal.datasets.frames import enclosing, turned
from ppal.datasets.inventory import Inventory
from ppal.datasets.label_studio_exports import is_from_label_studio, leave_out_empty, turn_as_shown
from ppal.datasets.pairing import locate
from ppal.datasets.records import Boxes, Corners, Part, Problem, Record, flag, number, read_bytes, stated_size
from ppal.errors import PpalError
from ppal.files import write_bytes


class _Image(msgspec.Struct, gc=False):
    id: Any = None
    file_name: Any = None
    width: Any = None
    height: Any = None
    not_exhaustive_category_ids: Any = None  # LVIS's


class _Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    bbox: Corners
    area: float = 0
    iscrowd: int = 0
    attributes: dict[str, Any] | None = None  # CVAT's


class _File(msgspec.Struct):
    """A file in the usual form. Decoding into this builds nothing for the polygons, which are most of the file."""

    images: list[_Image]
    categories: list[dict[str, Any]]
    annotations: list[_Annotation]
    info: Any = None


@dataclass(frozen=True)
class Index:
    """What a file's ids stand for, in its order. Keys are as `id_key` makes them."""

    names: dict[str, str]
    sizes: list[tuple[int, int] | None]
    categories: dict[str, str]


@dataclass(frozen=True)
class Coco:
    index: Index
    boxes: Boxes
    problems: list[Problem]
    info: Any
    unchecked: dict[int, list[int]]  # for an image's row, the categories in which it may lack boxes
    brushed: int = 0  # objects with CVAT's `iscrowd` that are no crowds


def read_coco(inventory: Inventory, path: Path, split: str) -> list[Part]:
    source, data = str(path), read_bytes(path)
    coco = parse_coco(data, source, masks_are_crowds=False)
    places = locate(inventory, path, split, list(coco.index.names.values()), path.stem.removeprefix("instances_"))
    records = [Record(*place, source, (), size) for place, size in zip(places, coco.index.sizes, strict=True)]
    for row, categories in coco.unchecked.items():
        records[row].unchecked = categories
    part = Part(split, path, list(coco.index.categories.values()), records, coco.problems, boxes=coco.boxes)
    if coco.brushed:
        message = f"CVAT set iscrowd on {coco.brushed:,} objects because they are masks; read as ordinary objects"
        part.problems.append(Problem(source, "", message))
    if is_from_label_studio(coco.info):
        if not coco.problems:
            turn_as_shown(part, data)
        leave_out_empty(part)
    return [part]


def parse_coco(data: bytes, source: str, masks_are_crowds: bool = True) -> Coco:
    """CVAT sets `iscrowd` on whatever was drawn as a mask. Without `masks_are_crowds`, those are ordinary objects."""
    faults: dict[int, str] = {}
    try:
        file = msgspec.json.decode(memoryview(data)[3 * data.startswith(codecs.BOM_UTF8) :], type=_File)
    except msgspec.MsgspecError, ValueError, RecursionError:
        file = _as_tools_write_it(parse_json(data, source), source, faults)
    index, items = _index(file.images, file.categories, source), file.annotations
    images = _rows([item.image_id for item in items], index.names)
    labels = _rows([item.category_id for item in items], index.categories)
    for at in np.flatnonzero(images < 0).tolist():
        faults.setdefault(at, f"image_id {items[at].image_id} is not among the images")
    for at in np.flatnonzero(labels < 0).tolist():
        faults.setdefault(at, f"category_id {items[at].category_id} is not among the categories")
    corners = np.fromiter(chain.from_iterable([item.bbox for item in items]), float, 4 * len(items)).reshape(-1, 4)
    corners[:, 2:] += corners[:, :2]
    ignored, areas = np.array([item.iscrowd for item in items], bool), np.array([item.area for item in items], float)
    crowds = ignored.copy()
    for at, attributes in [(at, item.attributes) for at, item in enumerate(items) if item.attributes]:
        try:
            if degrees := number(attributes.get("rotation") or 0, "rotation"):
                corners[at] = turned(tuple(corners[at]), degrees)
            if not masks_are_crowds and "occluded" in attributes:
                ignored[at] = any(flag(attributes.get(name), name) for name in IGNORE_ATTRIBUTES)
        except PpalError as error:
            faults[at] = str(error)
    kept = np.delete(np.arange(len(items)), list(faults))
    columns = images[kept], labels[kept], corners[kept], ignored[kept], areas[kept]
    problems = [Problem(source, f"annotations[{at}]", faults[at], fatal=True) for at in sorted(faults)]
    boxes = Boxes(*columns, place=lambda row: f"annotations[{kept[row]}]")
    return Coco(index, boxes, problems, file.info, _unchecked(file, index), int(np.count_nonzero(crowds & ~ignored)))


def parse_index(content: Any, source: str) -> Index:
    """A file's images and categories, either of which may be absent. Its annotations are not looked at."""
    if not isinstance(content, dict) or not ("images" in content or "categories" in content):
        raise PpalError(f"{source}: not a COCO file: it has no 'images'")
    content = {"images": [], "categories": []} | content
    return _index(_images(content, source), _section(content, "categories", source), source)


def listed_images(path: Path) -> list[str]:
    """The file names in a COCO file's `images`. Its annotations are not looked at."""
    source = str(path)
    return [_file_name(item, source) for item in _images(parse_json(read_bytes(path), source), source)]


def id_key(value: object) -> str:
    """7, 7.0 and "7" are one id."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def encode_coco(dataset: Dataset) -> bytes:
    """With every key that pycocotools, MMDetection or CVAT asks for. Ids count from 1."""
    images = zip(dataset.images.names, dataset.images.sizes.tolist(), strict=True)
    corners = dataset.boxes.astype(np.float64)
    boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).round(6)
    columns = owners(dataset.counts) + 1, dataset.labels + 1, boxes, dataset.areas, dataset.ignored.astype(int)
    keys = "image_id", "category_id", "bbox", "area", "iscrowd"
    rows = zip(*(column.tolist() for column in columns), strict=True)
    content: dict[str, Any] = {
        "info": {"description": "Written by ppal"},
        "licenses": [],
        "images": [{"id": i, "file_name": name, "width": w, "height": h} for i, (name, (w, h)) in enumerate(images, 1)],
        "categories": [{"id": i, "name": name, "supercategory": ""} for i, name in enumerate(dataset.classes, 1)],
        "annotations": [dict(zip(keys, row, strict=True), id=i, segmentation=()) for i, row in enumerate(rows, 1)],
    }
    if dataset.unchecked is not None and dataset.unchecked.any():
        for image, unchecked in zip(content["images"], dataset.unchecked, strict=True):
            image["not_exhaustive_category_ids"] = (np.flatnonzero(unchecked) + 1).tolist()
    return msgspec.json.encode(content)


def write_coco(dataset: Dataset, path: Path) -> None:
    """File names are the images' names. A class label is a box that is the whole image."""
    if dataset.masks is not None:
        raise PpalError("masks cannot be written as COCO boxes")
    write_bytes(path, encode_coco(dataset))


def _as_tools_write_it(content: Any, source: str, faults: dict[int, str]) -> _File:
    """The slower way, which takes numbers as text and the like, and finds every faulty annotation."""
    categories, images, items = _section(content, "categories", source), _images(content, source), []
    for at, item in enumerate(_section(content, "annotations", source)):
        ids, bbox = (id_key(item.get("image_id")), id_key(item.get("category_id"))), item.get("bbox")
        try:
            bbox = bbox or _polygons_box(item.get("segmentation")) or bbox
            if not isinstance(bbox, list) or len(bbox) != 4:
                raise PpalError(f"bbox is {bbox!r:.60}; expected [x, y, width, height]")
            x, y, width, height = (number(value, "bbox") for value in bbox)
            area, crowd = number(item.get("area") or 0, "area"), flag(item.get("iscrowd"), "iscrowd")
            attributes = item["attributes"] if isinstance(item.get("attributes"), dict) else None
            items.append(_Annotation(*ids, (x, y, width, height), area, crowd, attributes))
        except PpalError as error:
            faults[at] = str(error)
            items.append(_Annotation(*ids, (0, 0, 0, 0)))
    return _File(images, categories, items, content.get("info"))


def _unchecked(file: _File, index: Index) -> dict[int, list[int]]:
    """An id that is no category's says nothing, as after a file was cut down to a few classes."""
    places = {key: at for at, key in enumerate(index.categories)}
    return {
        row: [places[key] for key in map(id_key, ids) if key in places]
        for row, image in enumerate(file.images)
        if isinstance(ids := image.not_exhaustive_category_ids, list)
    }


def _polygons_box(polygons: object) -> list[float] | None:
    """Some exporters give an object's outline alone."""
    if not isinstance(polygons, list) or not all(isinstance(one, list) and len(one) % 2 == 0 for one in polygons):
        return None
    if not (values := [number(value, "segmentation") for polygon in polygons for value in polygon]):
        return None
    x1, y1, x2, y2 = enclosing(values[::2], values[1::2])
    return [x1, y1, x2 - x1, y2 - y1]


def _section(content: Any, name: str, source: str) -> list[dict[str, Any]]:
    found = content.get(name) if isinstance(content, dict) else None
    return objects(found, f"{source}: not a COCO instances file: {name!r}")


def _images(content: Any, source: str) -> list[_Image]:
    return msgspec.convert(_section(content, "images", source), list[_Image])


def _index(images: list[_Image], categories: list[dict[str, Any]], source: str) -> Index:
    classes = zip(_keys([item.get("id") for item in categories], "categories", source), categories, strict=True)
    keys = _keys([item.id for item in images], "images", source)
    sizes = []
    for item in images:
        try:
            plain = type(item.width) is type(item.height) is int and 0 < item.width < 2**31 > item.height > 0
            sizes.append((item.width, item.height) if plain else stated_size(item.width, item.height))
        except PpalError as error:
            raise PpalError(f"{source}: {_file_name(item, source)}: {error}") from error
    names = {key: _file_name(item, source) for key, item in zip(keys, images, strict=True)}
    return Index(names, sizes, {key: _text(item.get("name"), "name", key, source) for key, item in classes})


def _keys(ids: list[Any], section: str, source: str) -> Iterator[str]:
    seen = set()
    for index, value in enumerate(ids):
        key = id_key(value)
        if value is None or key in seen:
            fault = f"the id {key} is used twice" if key in seen else "no id"
            raise PpalError(f"{source}: {section}[{index}]: {fault}")
        seen.add(key)
        yield key


def _rows(ids: list[int | str], entries: dict[str, str]) -> Ints:
    """The place of each id among `entries`, or -1."""
    by_key = {key: row for row, key in enumerate(entries)}
    rows = {value: by_key.get(id_key(value), -1) for value in set(ids)}
    return np.fromiter(map(rows.__getitem__, ids), np.int64, len(ids))


def _text(value: object, what: str, key: object, source: str) -> str:
    if not isinstance(value, str | int) or not (text := str(value).strip()):
        raise PpalError(f"{source}: the entry with id {key} has no {what}")
    return text


def _file_name(item: _Image, source: str) -> str:
    return _text(item.file_name, "file_name", item.id, source).replace("\\", "/")
