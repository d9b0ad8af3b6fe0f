"""Classification data in folders: one for each class, and Tiny-ImageNet's layout."""

from pathlib import Path

from ppal.datasets.folders import files_in, folders_in, walk
from ppal.datasets.images import SUFFIXES
from ppal.datasets.records import Box, Part, Record, read_lines
from ppal.datasets.split_names import split_of
from ppal.errors import PpalError


def read_class_folders(root: Path) -> list[Part]:
    """A folder for each class, at the top or within a folder for each split. No parts for any other layout."""
    splits = {folder: found for folder in folders_in(root) if split_of(folder.name) and (found := _classes(folder))}
    places = splits or {root: _classes(root)}
    names = {folder.name for folders in places.values() for folder in folders}
    if len(names) < 2 or all(map(split_of, names)):
        return []
    return [_read(place, split_of(place.name) if splits else "", folders) for place, folders in places.items()]


def read_tiny_imagenet(root: Path) -> list[Part]:
    """In `val_annotations.txt`, a file name and its class start each line. No parts for any other layout."""
    listing = root / "val/val_annotations.txt"
    if not listing.is_file():
        return []
    train = _read(root / "train", "train", folders_in(root / "train"))
    train.files = [str(listing), *map(str, root.glob("train/*/*_boxes.txt"))]
    if folders := [folder for folder in folders_in(root / "val") if folder.name != "images"]:  # users often sort it
        return [train, _read(root / "val", "val", folders)]
    rows = []
    for number, line in read_lines(listing):
        if len(words := line.split()) < 2:
            raise PpalError(f"{listing}: line {number}: expected a file name and a class")
        rows.append((words[0], listing.parent / "images" / words[0], words[1], f"line {number}"))
    return [train, _part("val", listing, rows)]


def _classes(folder: Path) -> list[Path]:
    inner = [path for path in folders_in(folder) if next(walk(str(path), SUFFIXES, True, {}), None)]
    other_layout = any(path.name.lower() in ("images", "jpegimages") for path in inner)  # such as images and masks
    return [] if other_layout else inner


def _part(split: str, source: Path, rows: list[tuple[str, Path, str, str]]) -> Part:
    """From (name, image, label, place). A class label is one box that is the whole image."""
    records = [
        Record(name, str(image), str(source), [Box(label, (0, 0, 1, 1), place)], relative=True)
        for name, image, label, place in rows
    ]
    return Part(split, source, sorted({row[2] for row in rows}), records, task="classification")


def _read(root: Path, split: str, folders: list[Path]) -> Part:
    """Each of `folders` holds one class's images, at any depth."""
    images = ((folder.name, image) for folder in folders for image in files_in(folder, SUFFIXES, deep=True))
    return _part(split, root, [(image.relative_to(root).as_posix(), image, label, "") for label, image in images])
