"""Reading a path, whatever its layout: list its files, read the likeliest labels, and name what is left over."""

import os
from pathlib import Path

from ppal.datasets.classes import read_class_folders, read_tiny_imagenet
from ppal.datasets.images import SUFFIXES
from ppal.datasets.inventory import Inventory
from ppal.datasets.kinds import Kind, kind_of
from ppal.datasets.label_studio import is_label_studio
from ppal.datasets.leftovers import is_empty, leftovers
from ppal.datasets.merging import read_sources
from ppal.datasets.packed import read_packed
from ppal.datasets.records import Part, Problem, read_bytes
from ppal.datasets.sources import READERS, SIDECAR_READERS
from ppal.datasets.voc import read_voc_list
from ppal.datasets.yolo import read_yaml
from ppal.errors import PpalError, some

_FORMATS = "COCO, VOC, YOLO, CVAT, Label Studio, labelme or Create ML files, masks, class folders or CSV"
_BY_SUFFIX = {".json": Kind.COCO, ".xml": Kind.CVAT, ".csv": Kind.CLASS_TABLE, ".tsv": Kind.CLASS_TABLE}


def read(path: Path) -> list[Part]:
    """Read a folder or an annotation file of any supported layout; `data/README.md` lists them."""
    given, path = path, Path(os.path.abspath(path.expanduser()))  # noqa: PTH100  (links stay as they are)
    if not path.exists():
        raise PpalError(f"{given}: no such file or folder")
    reasons: dict[str, str] = {}
    if not path.is_dir():
        inventory = Inventory(path.parent, whole=False)
        parts = _read_file(inventory, path)
    elif parts := read_packed(path):
        return parts
    else:
        inventory = Inventory(path)
        parts = read_tiny_imagenet(path) or read_sources(inventory, reasons) or _read_classes(inventory)
    if not parts:
        others = [os.path.relpath(file, path) + (" (empty)" if is_empty(file) else "") for file in inventory.documents]
        raise PpalError(
            f"{given}: found no labels: no {_FORMATS}" + (f"; passed over {some(others)}" if others else "")
        )
    parts = _settle_splits(parts)
    parts[0].problems += leftovers(inventory, parts, reasons)
    return parts


def _read_file(inventory: Inventory, path: Path) -> list[Part]:
    """Where the content tells no kind, the usual reader for the suffix says what is wrong."""
    suffix = path.suffix.lower()
    if suffix in (".gz", ".tgz", ".tar", ".zip"):
        raise PpalError(f"{path}: unpack the archive first")
    if not path.is_file():
        raise PpalError(f"{path}: not a file or a folder")
    if suffix in (".yaml", ".yml"):
        return read_yaml(inventory, path)
    if suffix not in _BY_SUFFIX:
        return read_voc_list(path) if path.parent.parent.name == "ImageSets" else []
    kind = kind_of(str(path))
    if kind in (Kind.VOC, Kind.LABELME):
        raise PpalError(f"{path}: a {kind.value} file describes one image; name the folder")
    if kind is Kind.CREATE_ML_IMAGE:
        kind = Kind.CREATE_ML
    elif kind not in READERS:
        kind = Kind.LABEL_STUDIO if suffix == ".json" and is_label_studio(read_bytes(path)) else _BY_SUFFIX[suffix]
    return READERS[kind](inventory, path, "")


def _read_classes(inventory: Inventory) -> list[Part]:
    """Folders are classes only where nothing holds boxes: people sort photos by day or by site too."""
    parts = read_class_folders(inventory.root)
    shapes = [
        os.path.relpath(path, inventory.root)
        for path in inventory.of_kind(Kind.FOREIGN, Kind.YOLO, *SIDECAR_READERS)
        if not path.lower().endswith(".txt") or inventory.is_sidecar(path) or _names_images(path)
    ]
    if parts and shapes:
        advice = "convert them, or move them away if the folders are classes"
        raise PpalError(f"{inventory.root}: {some(shapes)} seem to hold boxes in a format that is not read; {advice}")
    return parts


def _names_images(path: str) -> bool:
    with Path(path).open("rb") as file:
        start = file.read(4096).lower()
    return any(suffix.encode() in start for suffix in SUFFIXES)


def _settle_splits(parts: list[Part]) -> list[Part]:
    """A single split is the training set, whatever its name. So is whatever lies beside the named splits."""
    whole = {record.path for part in parts if part.split == "trainval" for record in part.records}
    if within := [part for part in parts if part.split in ("train", "val") and whole and _is_within(part, whole)]:
        parts = [part for part in parts if not any(part is other for other in within)]
        parts[0].files += [str(part.source) for part in within]
    several = len({part.split for part in parts}) > 1
    for part in parts:
        if several and not part.split and part.records:
            part.problems.append(Problem(str(part.source), "", "its name tells no split; taken as training data"))
        part.split = part.split if several and part.split else "train"
    return parts


def _is_within(part: Part, paths: set[str]) -> bool:
    return all(record.path in paths for record in part.records)
