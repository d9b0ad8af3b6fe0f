"""Segmentation data: folders of images and index masks, and the Cityscapes layout."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from PIL import Image
lazy from torchvision.datasets import Cityscapes

from ppal.arrays import Ints
from ppal.datasets.dataset import IGNORED, Dataset
from ppal.datasets.folders import files_in, folders_in
from ppal.datasets.images import SUFFIXES
from ppal.datasets.inventory import Inventory
from ppal.datasets.kinds import Kind
from ppal.datasets.records import Part, Problem, Record
from ppal.datasets.split_names import split_of
from ppal.datasets.yolo_classes import read_names
from ppal.errors import PpalError, some

_VOID_NAMES = ("void", "ignore", "ignored", "unlabelled", "unlabeled")
_LOSSLESS = (".png", ".bmp", ".tif", ".tiff")


def read_masks(inventory: Inventory) -> list[Part]:
    return _read_cityscapes(inventory) or _read_mask_folders(inventory)


def _read_mask_folders(inventory: Inventory) -> list[Part]:
    """`images/` and `masks/`, at the top or in a folder for each split. A mask has its image's name."""
    root = inventory.root
    places = {folder: split for folder in folders_in(root) if (split := split_of(folder.name))}
    if (root / "masks").is_dir():
        places = {root: "train"}
    places = {
        place: split for place, split in places.items() if (place / "images").is_dir() and (place / "masks").is_dir()
    }
    if not places:
        return []
    names = next((path for path in (root / "classes.txt", root.parent / "classes.txt") if path.is_file()), None)
    if not names and inventory.of_kind(Kind.LABELME, Kind.VOC, Kind.CREATE_ML, Kind.BOX_TABLE, Kind.YOLO):
        return []
    if not names:
        raise PpalError(f"{root}: holds masks, but no classes.txt with the name of each value from 0, one a line")
    values: dict[int, str | None] = dict(enumerate(read_names(names)))
    if not 0 < len(values) <= IGNORED:
        raise PpalError(f"{names}: must name from 1 to {IGNORED} classes")
    parts = []
    for place, split in places.items():
        folder = place / "masks"
        masks = {path.relative_to(folder).with_suffix(""): path for path in files_in(folder, _LOSSLESS, deep=True)}
        part = Part(split if len(places) > 1 else "train", place, [], [], task="segmentation", values=values)
        for image in files_in(place / "images", SUFFIXES, deep=True):
            name = image.relative_to(place / "images")
            mask = str(masks.get(name.with_suffix("")) or folder / name.with_suffix(".png"))
            part.records.append(Record(name.as_posix(), str(image), mask))
        if masks or split != "test":
            parts.append(part)
    return parts


def _read_cityscapes(inventory: Inventory) -> list[Part]:
    """The fine labels, as the 19 classes that are scored. The test split's masks are blank."""
    root = inventory.root
    if not ((root / "leftImg8bit").is_dir() and (root / "gtFine").is_dir()):
        return []
    values = {one.id: None if one.ignore_in_eval else one.name for one in Cityscapes.classes if one.id >= 0}
    parts = []
    for split in ("train", "val"):
        folder, records = root / "leftImg8bit" / split, []
        for image in files_in(folder, SUFFIXES, deep=True):
            name = image.relative_to(folder).as_posix()
            mask = root / "gtFine" / split / f"{name.rpartition('_leftImg8bit')[0]}_gtFine_labelIds.png"
            records.append(Record(name, str(image), str(mask)))
        if records:
            parts.append(Part(split, folder, [], records, task="segmentation", values=values))
    for part in parts[:1]:  # the same labels in colour, by instance and as polygons
        part.files = [path for path in (*inventory.images, *inventory.documents) if "_gtFine_" in path]
    return parts


def mask_classes(values: dict[int, str | None], ignore: int | None) -> dict[int, str | None]:
    """Each value that a mask may hold, with its class, or None if it is ignored."""
    if ignore is None:
        named = {value: None if (name or "").lower() in _VOID_NAMES else name for value, name in values.items()}
        return {len(values): None, IGNORED: None} | named
    if not 0 <= ignore <= IGNORED:
        raise PpalError(f"the ignore value is {ignore}; masks hold values from 0 to {IGNORED}")
    return values | {ignore: None, IGNORED: None}


def check_masks(dataset: Dataset, part: Part, ignore: int | None) -> list[Problem]:
    """Decode every mask, to find the faults that would otherwise show only while training, or never."""
    allowed = list(mask_classes(part.values, ignore))
    counts, problems = value_counts(dataset)
    for path, found in zip(dataset.masks or [], counts, strict=True):
        if stray := np.setdiff1d(np.flatnonzero(found), allowed).tolist():
            message = f"holds the values {some(stray)}, which are neither among the classes nor the ignore value"
            problems.append(Problem(path, "", message, fatal=True))
    used, last = set(np.flatnonzero(counts.sum(0)).tolist()), len(part.values)
    doubt = ""
    if used == {0, IGNORED} and last > 1:
        doubt = f"the masks hold only 0 and {IGNORED}, which is ignored; save the second class as 1"
    elif last in used and 0 not in used and part.values[0]:
        doubt = f"the masks hold {last} but never 0; if they count from 1, start classes.txt with the line 'void'"
    if doubt and ignore is None and part.split.startswith("train"):
        problems.append(Problem(str(part.source), "", doubt, fatal=True))
    return problems


def value_counts(dataset: Dataset) -> tuple[Ints, list[Problem]]:
    """(N, 256) pixels with each value as it is stored, and the masks that cannot be read."""
    raw = replace(dataset, mask_values=None)
    counts = np.zeros((len(dataset), 256), np.int64)

    def count(row: int) -> Problem | None:
        try:
            counts[row] = Image.fromarray(raw.mask(row)).histogram()
        except PpalError as error:
            return Problem("", "", str(error), fatal=True)
        return None

    with ThreadPoolExecutor(4) as threads:
        return counts, list(filter(None, threads.map(count, range(len(dataset)))))
