"""YOLO's text labels, one file an image, with the classes in `data.yaml` or in a list of names."""

import os
from itertools import product
from pathlib import Path
from typing import Any

import yaml

from ppal.datasets.folders import files_in
from ppal.datasets.images import SUFFIXES
from ppal.datasets.records import Box, Part, Problem, Record, number, read_bytes, read_lines, split_of
from ppal.errors import PpalError

_LABEL_SUFFIXES = ["".join(letters) for letters in product(".", "tT", "xX", "tT")]


def read_yaml(path: Path) -> list[Part]:
    """The labelled splits that an Ultralytics or Roboflow `data.yaml` names."""
    try:
        # BaseLoader keeps every value as text, so that classes named "no" or "010" stay as they are written.
        content = yaml.load(read_bytes(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise PpalError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict) or "names" not in content:
        raise PpalError(f"{path}: not a YOLO data file: it has no 'names'")
    classes = _classes(content, path)
    content.setdefault("val", content.get("valid"))
    content.setdefault("test", "test/images")  # older Roboflow exports have this split but do not name it
    parts = []
    for split in ("train", "val", "test"):
        entries = content.get(split) or []
        for entry in entries if isinstance(entries, list) else [entries]:
            if not isinstance(entry, str):
                raise PpalError(f"{path}: '{split}' must be a path or a list of paths")
            base = content.get("path")
            source = _locate(entry, [path.parent / base, path.parent] if isinstance(base, str) else [path.parent])
            if source:
                parts.append(read_yolo(source, split, classes, poses=bool(content.get("kpt_shape"))))
            elif split != "test" and entry not in ("null", "~"):  # Roboflow names a test split even with none
                raise PpalError(f"{path}: cannot find the {split} images, {entry!r}")
    return parts


def read_names(path: Path) -> list[str]:
    """Class names, one a line, as in `classes.txt` or `obj.names`."""
    lines = read_lines(path)
    if lines and lines[-1][0] != len(lines):
        raise PpalError(f"{path}: a blank line among the names makes the class numbers ambiguous; remove it")
    return [line for _, line in lines]


def read_yolo(source: Path, split: str, classes: list[str], poses: bool = False) -> Part:
    """Read the images in the folder `source`, or those that it lists. One with no label file is background.

    With `poses`, keypoints follow each box.
    """
    if source.is_dir():
        images = files_in(source, SUFFIXES, deep=True)
        labels_folder = _in_labels(source) or source / "labels"
        written = [path for path in files_in(labels_folder, (".txt",), deep=True) if path.name != "classes.txt"]
        # Labels whose images are all absent are still counted, and each image is reported as missing.
        absent_in = source if _in_labels(source) else source / "images"
        images = images or [absent_in / path.relative_to(labels_folder).with_suffix(".jpg") for path in written]
    else:
        roots, written = [source.parent], []
        lines = [line.replace("\\", "/") for _, line in read_lines(source)]
        labels = (_locate(line, roots) or _locate(str(Path(line).with_suffix(".txt")), roots) for line in lines)
        images = [
            found.with_suffix(Path(line).suffix) if found else source.parent / line
            for line, found in zip(lines, labels, strict=True)
        ]
    if not images:
        raise PpalError(f"{source}: holds no images")
    top = Path(os.path.commonpath([image.parent for image in images]))
    part = Part(split, source, classes, [])
    label_files = [_label_file(image) for image in images]
    for image, label_file in zip(images, label_files, strict=True):
        boxes: list[Box] = []
        record = Record(image.relative_to(top).as_posix(), str(image), str(label_file or source), boxes, relative=True)
        for line_number, line in read_lines(label_file) if label_file else []:
            try:
                if not line.startswith("#"):
                    boxes.append(_box(line, classes, poses, f"line {line_number}"))
            except PpalError as error:
                part.problems.append(Problem(record.source, f"line {line_number}", str(error), fatal=True))
        part.records.append(record)
    if not any(label_files):
        part.records = []
        part.problems.append(Problem(str(source), "", "no image has a label file; left out", fatal=split == "train"))
    elif absent := label_files.count(None):
        part.problems.append(Problem(str(source), "", f"{absent} images have no label file; taken to be empty"))
    orphans = sorted(set(written).difference(label_files))
    part.problems += [Problem(str(path), "", "no image has this label file's name; left out") for path in orphans]
    return part


def _classes(content: dict[str, Any], path: Path) -> list[str]:
    names = content["names"]
    if isinstance(names, dict):
        if set(names) != set(map(str, range(len(names)))):
            raise PpalError(f"{path}: the keys of 'names' must count from 0 without gaps")
        names = [names[str(index)] for index in range(len(names))]
    if not (isinstance(names, list) and names and all(isinstance(name, str) and name.strip() for name in names)):
        raise PpalError(f"{path}: 'names' must be a list of class names")
    stated = content.get("nc") or str(len(names))
    if not isinstance(stated, str) or number(stated, f"{path}: nc") != len(names):
        raise PpalError(f"{path}: 'nc' does not agree with the {len(names)} names")
    return [name.strip() for name in names]


def _locate(entry: str, roots: list[Path]) -> Path | None:
    """Where `entry` leads. Exporters write paths that hold only on their own machine, so leading parts may go.

    The data's own folder is tried before a path that leaves it: Roboflow's `../train` means `./train`.
    """
    written = Path(entry.replace("\\", "/"))
    parts = [part for part in written.parts if part not in ("..", written.anchor)]
    shortest = 2 if len(parts) > 1 and split_of(parts[-2]) else 1  # test/images is not just any images folder
    tails = [Path(*parts[start:]) for start in range(len(parts) - shortest + 1)]
    tries = [written, *tails] if written.is_absolute() else [*tails[:1], written, *tails[1:]]
    found = (root / path for path in tries for root in roots if os.path.exists(root / path))  # noqa: PTH110
    return next((Path(os.path.normpath(path)) for path in found), None)


def _label_file(image: Path) -> Path | None:
    """In `labels` where the image is in `images`, or else beside it."""
    beside = image.with_suffix(".txt")
    stems = [str(place).removesuffix(".txt") for place in (_in_labels(beside), beside) if place]
    places = (stem + suffix for suffix in _LABEL_SUFFIXES for stem in stems)
    return next(map(Path, filter(os.path.isfile, places)), None)


def _in_labels(path: Path) -> Path | None:
    head, found, tail = f"{path.as_posix()}/".rpartition("/images/")
    return Path(head or "/", "labels", tail) if found else None


def _are_keypoints(values: list[float]) -> bool:
    """Label Studio states no `kpt_shape`, and writes `x y 2` for a point or `0 0 0` for none. No polygon does."""
    flags = set(values[2::3])
    return len(values) % 3 == 0 and flags <= {0, 1, 2} and (2 in flags or not any(values))


def _box(line: str, classes: list[str], poses: bool, place: str) -> Box:
    label, *values = (number(word, "a value") for word in line.split())
    if not (label.is_integer() and 0 <= label < len(classes)):
        raise PpalError(f"class {label:g} is not among the {len(classes)} classes, which count from 0")
    if len(values) > 4 and (poses or _are_keypoints(values[4:])):
        values = values[:4]
    if len(values) == 4:
        x, y, width, height = values
        corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    elif len(values) >= 6 and len(values) % 2 == 0:  # a polygon, or the corners of a rotated box
        corners = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    else:
        raise PpalError(f"{len(values)} values follow the class; expected 4 for a box, or x y pairs for a polygon")
    if max(map(abs, values)) > 2:
        raise PpalError("the values look like pixels; YOLO wants fractions of the image's size")
    return Box(classes[int(label)], corners, place)
