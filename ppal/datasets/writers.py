"""Writing labels as COCO, YOLO or Pascal VOC, in layouts that `load_all` reads back."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from unicodedata import normalize
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np
import yaml

from ppal.arrays import spans
from ppal.datasets.coco import write_coco
from ppal.datasets.dataset import Dataset
from ppal.datasets.gallery import IMAGE_FOLDERS
from ppal.errors import PpalError, some
from ppal.files import write_bytes


class Writer(ABC):
    """One format. To export, pass the names of all the splits' images through `file_names`, copy each image to
    `out / image_folder(split) / name`, call `write` with sets that have those names, and show the user `losses`.
    """

    @abstractmethod
    def image_folder(self, split: str) -> str:
        """Where the images of `split`, which is `train` or `val`, go within the export."""

    def file_names(self, names: Sequence[str]) -> list[str]:
        """The distinct `names`, changed only where the format cannot hold them."""
        return _distinct(names, key=str)

    def losses(self, splits: Mapping[str, Dataset]) -> list[str]:
        """A sentence for each thing that these labels say and the format cannot."""
        return []

    def write(self, splits: Mapping[str, Dataset], out: Path) -> list[Path]:
        """Write the labels of sets that have the same classes. A set with no images is passed over.

        Returns the paths to show the user, and not each image's own file. Clashing names, which `file_names` would
        have changed, are refused before anything is written.
        """
        splits = {split: labels for split, labels in splits.items() if len(labels)}
        if not splits:
            raise PpalError("there are no labelled images to write")
        if any(labels.masks is not None for labels in splits.values()):
            raise PpalError("masks cannot be written as boxes")
        if len({labels.classes for labels in splits.values()}) > 1:
            raise PpalError("the splits must have the same classes")
        return self._write(splits, out)

    @abstractmethod
    def _write(self, splits: Mapping[str, Dataset], out: Path) -> list[Path]: ...


class CocoWriter(Writer):
    """`train/` and `annotations/instances_train.json`. It holds all that a `Dataset` of boxes says."""

    def image_folder(self, split: str) -> str:
        return split

    def _write(self, splits: Mapping[str, Dataset], out: Path) -> list[Path]:
        files = [out / f"annotations/instances_{split}.json" for split in splits]
        for labels, file in zip(splits.values(), files, strict=True):
            write_coco(labels, file)
        return files


class _FileForEachImage(Writer):
    """A format whose label files are named after their images' stems, so that `a.jpg` and `a.png` would share one."""

    def file_names(self, names: Sequence[str]) -> list[str]:
        return distinct_stems(names)

    def losses(self, splits: Mapping[str, Dataset]) -> list[str]:
        if partial := sum(int(labels.unchecked_classes().any(1).sum()) for labels in splits.values()):
            return [f"{partial:,} images were not checked for every class, which only COCO can say."]
        return []

    def write(self, splits: Mapping[str, Dataset], out: Path) -> list[Path]:
        for names in self._sharing_a_folder(splits):
            if unfit := [name for name, fit in zip(names, self.file_names(names), strict=True) if name != fit]:
                raise PpalError(f"{some(map(repr, unfit))} cannot have label files of their own; rename them")
        return super().write(splits, out)

    def _sharing_a_folder(self, splits: Mapping[str, Dataset]) -> list[list[str]]:
        folders: dict[str, list[str]] = {}
        for split, labels in splits.items():
            folders.setdefault(self.image_folder(split), []).extend(labels.images.names)
        return list(folders.values())


class YoloWriter(_FileForEachImage):
    """`data.yaml`, `images/train/` and `labels/train/`. An empty image has an empty file.

    YOLO cannot mark a box as crowd or difficult. Such boxes are left out: as ordinary boxes, they would teach that a
    whole crowd is one object.
    """

    def image_folder(self, split: str) -> str:
        return f"images/{split}"

    def losses(self, splits: Mapping[str, Dataset]) -> list[str]:
        losses = super().losses(splits)
        if ignored := sum(int(labels.ignored.sum()) for labels in splits.values()):
            losses.append(f"{ignored:,} crowd or difficult boxes are left out, since YOLO cannot mark them.")
        return losses

    def _write(self, splits: Mapping[str, Dataset], out: Path) -> list[Path]:
        for split, labels in splits.items():
            for name, text in zip(labels.images.names, _yolo_texts(labels), strict=True):
                # Trainers put `labels` in place of the last `images` in an image's path.
                above, _, below = f"/{self.image_folder(split)}/{name}".rpartition("/images/")
                _write_small(out / above.lstrip("/") / "labels" / f"{_stem(below)}.txt", text)
        classes = next(iter(splits.values())).classes
        content = {split: self.image_folder(split) for split in splits} | {"names": dict(enumerate(classes))}
        write_bytes(out / "data.yaml", yaml.safe_dump(content, allow_unicode=True, sort_keys=False, encoding="utf-8"))
        return [out / "data.yaml"]


class VocWriter(_FileForEachImage):
    """`JPEGImages/`, `Annotations/` and `ImageSets/Main/train.txt`. A crowd is marked as difficult.

    VOC has no list of classes. Those that have a box are read back, by name.
    """

    def image_folder(self, split: str) -> str:
        return "JPEGImages"

    def losses(self, splits: Mapping[str, Dataset]) -> list[str]:
        losses = super().losses(splits)
        used = {labels.classes[label] for labels in splits.values() for label in np.unique(labels.labels)}
        if unused := sorted({name for labels in splits.values() for name in labels.classes} - used):
            losses.append(f"The classes {some(unused)} are left out, since VOC names only those that have a box.")
        return losses

    def _write(self, splits: Mapping[str, Dataset], out: Path) -> list[Path]:
        lists = [out / f"ImageSets/Main/{split}.txt" for split in splits]
        for labels, file in zip(splits.values(), lists, strict=True):
            stems = [_stem(name) for name in labels.images.names]
            for stem, text in zip(stems, _voc_texts(labels), strict=True):
                _write_small(out / f"Annotations/{stem}.xml", text)
            write_bytes(file, "".join(f"{stem}\n" for stem in stems).encode())
        return [out / "Annotations", *lists]


WRITERS: dict[str, Writer] = {"coco": CocoWriter(), "yolo": YoloWriter(), "voc": VocWriter()}


def distinct_stems(names: Sequence[str]) -> list[str]:
    """Names that differ in more than their suffix or their case, so that each can have a label file.

    The first to have a stem keeps it: `a.jpg` and `a.png` become `a.jpg` and `a-2.png`.
    """
    return _distinct(names, lambda name: _label_key(_stem(name)))


def _distinct(names: Sequence[str], key: Callable[[str], str]) -> list[str]:
    """Names with distinct keys. What readers trim, or take for a slash or for the end of a line, becomes `_`."""
    names = [re.sub(r"[\\\x00-\x1f\x85\u2028\u2029]|\A\s|\s(?=\.\w+\Z)", "_", name) for name in names]
    reserved, given, distinct = set(map(key, names)), set(), []
    for name in names:
        if key(name) in given:
            numbered = (f"{_stem(name)}-{number}{name.removeprefix(_stem(name))}" for number in count(2))
            name = next(other for other in numbered if key(other) not in reserved and key(other) not in given)
        given.add(key(name))
        distinct.append(name)
    return distinct


def _label_key(stem: str) -> str:
    """The same for images that a reader, on any system, could pair with one label file."""
    *folders, own = normalize("NFC", stem).casefold().split("/")
    return "/".join([*("labels" if folder in IMAGE_FOLDERS else folder for folder in folders), own])


def _stem(name: str) -> str:
    """The name with its folders, and without its suffix."""
    return os.path.splitext(name)[0]  # noqa: PTH122  (a hot path)


def _write_small(path: Path, text: str) -> None:
    """Not by `write_bytes`, which would wait for the disk once for each image."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
    except OSError as error:
        raise PpalError(f"cannot write {path}: {error.strerror or error}") from error


def _yolo_texts(labels: Dataset) -> Iterator[str]:
    for size, span in zip(labels.images.sizes, spans(labels.counts), strict=True):
        kept = ~labels.ignored[span]
        corners = labels.boxes[span][kept] / np.tile(size, 2)
        boxes = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
        rows = zip(labels.labels[span][kept].tolist(), boxes.tolist(), strict=True)
        yield "".join(f"{label} {' '.join(_decimal(value, 9) for value in box)}\n" for label, box in rows)


def _voc_texts(labels: Dataset) -> Iterator[str]:
    def add(parent: Element, **fields: object) -> None:
        for tag, value in fields.items():
            SubElement(parent, tag).text = str(value)

    images = labels.images
    for name, (width, height), span in zip(images.names, images.sizes.tolist(), spans(labels.counts), strict=True):
        root = Element("annotation")
        add(root, folder="JPEGImages", filename=name)
        add(SubElement(root, "size"), width=width, height=height, depth=3)
        for label, box, ignored in zip(labels.labels[span], labels.boxes[span], labels.ignored[span], strict=True):
            item = SubElement(root, "object")
            add(item, name=labels.classes[label], pose="Unspecified", truncated=0, difficult=int(ignored))
            xmin, ymin, xmax, ymax = (_decimal(value + 1, 4) for value in box.tolist())  # VOC counts pixels from 1
            add(SubElement(item, "bndbox"), xmin=xmin, ymin=ymin, xmax=xmax, ymax=ymax)
        indent(root)
        yield tostring(root, encoding="unicode") + "\n"


def _decimal(value: float, digits: int) -> str:
    """With no exponent, and a whole number with no point, which some readers of VOC need."""
    return f"{value:.{digits}f}".rstrip("0").removesuffix(".")
