"""Saved detections in YOLO's text files, one file an image."""

from array import array
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from ppal.arrays import Floats, Ints
from ppal.datasets import Images, tidy
from ppal.datasets.assemble import mend
from ppal.datasets.box_checks import repeats
from ppal.datasets.folders import walk
from ppal.datasets.gallery import Gallery
from ppal.datasets.kinds import Kind, kind_of
from ppal.datasets.yolo import read_class_file
from ppal.datasets.yolo_classes import MAX_CLASSES, Names
from ppal.datasets.yolo_rows import read_scored_rows
from ppal.errors import PpalError, some
from ppal.predictions.gone import pass_over_gone
from ppal.predictions.table import Predictions
from ppal.progress import Progress

_CLASS_FILES = ("data.yaml", "classes.txt", "obj.names", "labels/classes.txt")


def is_yolo(folder: Path) -> bool:
    """A detector that found nothing leaves an empty `labels` folder."""
    return (folder / "labels").is_dir() or any(walk(str(folder), (".txt",), True, {}))


def read_yolo(
    folder: Path,
    images: Images | None,
    index: Path | None = None,
    classes: Sequence[str] | None = None,
    left_out: Collection[str] = (),
    progress: Progress | None = None,
) -> tuple[Predictions, tuple[str, ...]]:
    """The detections in `images`, in their order, and the names of the classes. An image with no file has none.

    The class numbers stand for the names in `index`, or else in a list in the folder, or else for `classes`.
    Without `images`, each file stands for an image, and the boxes stay fractions, in the column `relative_boxes`.
    """
    if not folder.is_dir():
        raise PpalError(f"{folder}: no such folder")
    if not is_yolo(folder):
        raise PpalError(f"{folder} holds no YOLO predictions: no .txt files")
    top = (folder / "labels" if (folder / "labels").is_dir() else folder).absolute()
    names = _detection_files(top)
    if images is None:
        ids, files = [name.rpartition(".")[0] for name in names], {row: top / name for row, name in enumerate(names)}
    else:
        ids, files = images.names, _paired(top, names, images, left_out, progress)
    index = index or next((folder / name for name in _CLASS_FILES if (folder / name).is_file()), None)
    numbered = read_class_file(index) if index else dict(enumerate(classes)) if classes else None
    rows, numbers, scores, corners = _columns(files, numbered, folder)
    classes, labels = _labels(numbers, numbered, classes, folder)

    sizes = np.ones((len(rows), 2), np.int64) if images is None else images.sizes[rows]
    boxes, kept, _ = mend(corners * np.tile(sizes, 2), sizes)
    kept &= ~repeats(np.column_stack([rows, labels, scores, corners]))  # a second run appends to the same files
    counts, boxes = np.bincount(rows[kept], minlength=len(ids)), boxes[kept]
    table = Predictions(
        ids,
        counts,
        labels[kept],
        scores[kept],
        boxes=None if images is None else boxes,
        num_classes=len(classes),
        instance_columns={"relative_boxes": boxes.astype(np.float32)} if images is None else None,
    )
    return table, classes


def _detection_files(top: Path) -> list[str]:
    unreadable: dict[str, str] = {}
    names = sorted(walk(str(top), (".txt",), True, unreadable))
    if unreadable:
        raise PpalError(f"{top}: cannot list {some(unreadable)}")
    return [name for name in names if kind_of(f"{top}/{name}") not in (Kind.CLASS_NAMES, Kind.IMAGE_LIST)]


def _paired(
    top: Path, names: list[str], images: Images, left_out: Collection[str], progress: Progress | None
) -> dict[int, Path]:
    """The file for each row of `images` that has one. They are paired as if the images lay among the files."""
    rows = {f"{top}/{name}": row for row, name in enumerate(dict.fromkeys([*images.names, *left_out]))}
    gallery, gone = Gallery(rows, str(top)), []
    files: dict[int, Path] = {}
    for name in names:
        if not (image := gallery.beside(f"{top}/{name}")):
            gone.append(name)
        elif (first := files.setdefault(rows[image], top / name)) != top / name:
            raise PpalError(f"both {first} and {top / name} are of one image; name the folder of one run")
    pass_over_gone(gone, len(names), top, progress)
    return {row: files[row] for row in sorted(files) if row < len(images)}


def _columns(files: dict[int, Path], numbered: Names | None, folder: Path) -> tuple[Ints, Ints, Floats, Floats]:
    """Each detection's image, class number, confidence and corners."""
    values, lengths = array("d"), set()
    for row, file in files.items():
        for label, score, corners, length in read_scored_rows(file, numbered):
            values.extend((row, label, score, *corners))
            lengths.add(length)
    table = np.asarray(values).reshape(-1, 7)
    # Outlines differ in length. A box and an even number of keypoints, each of three values, would pass for one.
    if len(table) > 4 and len(lengths) == 1 and (length := lengths.pop()) > 4 and length % 6 == 4:
        raise PpalError(f"{folder}: the rows look like poses; keep each row's class, box and confidence")
    if table[:, 1].max(initial=0) >= MAX_CLASSES:
        raise PpalError(f"{folder}: class {table[:, 1].max():g} is past the limit of {MAX_CLASSES:,} classes")
    return table[:, 0].astype(np.int64), table[:, 1].astype(np.int64), table[:, 2], table[:, 3:]


def _labels(
    numbers: Ints, numbered: Names | None, given: Sequence[str] | None, folder: Path
) -> tuple[tuple[str, ...], Ints]:
    """The classes, and each detection's place among them. With no names, classes go by their numbers."""
    numbered = numbered or {number: str(number) for number in range(numbers.max(initial=0) + 1)}
    classes = tuple(dict.fromkeys(map(tidy, given or numbered.values())))
    places = {name: place for place, name in enumerate(classes)}
    used, inverse = np.unique(numbers, return_inverse=True)
    names = [tidy(numbered[number]) for number in used.tolist()]
    if strays := [name for name in names if name not in places]:
        raise PpalError(f"{folder}: its classes {some(strays)} are not among {some(classes)}")
    return classes, np.array([places[name] for name in names], np.int64)[inverse]
