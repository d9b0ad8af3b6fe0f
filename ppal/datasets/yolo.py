"""YOLO's text labels, one file an image, with the classes in `data.yaml` or in lists of names."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from ppal.datasets.dataset import base_name
from ppal.datasets.folders import walk
from ppal.datasets.gallery import ORIGINALS, Gallery, stem_of
from ppal.datasets.inventory import Inventory
from ppal.datasets.kinds import SIDECARS, Kind
from ppal.datasets.label_studio_exports import has_label_studio_notes, leave_out_empty
from ppal.datasets.pairing import short_names
from ppal.datasets.records import Part, Problem, Record, read_bytes
from ppal.datasets.yolo_classes import ClassLists, Names, read_names, yaml_names
from ppal.datasets.yolo_rows import read_rows
from ppal.datasets.yolo_splits import Entry, folder_entries, label_folders, yaml_entries
from ppal.errors import PpalError, some


def read_yaml(inventory: Inventory, path: Path) -> list[Part]:
    """The splits that a `data.yaml` names, or else its folder."""
    content = _load(path)
    names = yaml_names(content, path)
    entries, notes = yaml_entries(inventory, path, content)
    if entries:
        labels = _label_files(inventory, (image for entry in entries for image in entry.images))
    else:
        inventory.include(path.parent)
        entries, labels = _in_folder(inventory, path.parent, declared=True)
    classes = ClassLists(inventory.of_kind(Kind.CLASS_NAMES), (path, names))
    parts = _parts(inventory, path.parent, entries, labels, classes, poses=bool(content.get("kpt_shape")))
    parts[0].problems += notes
    parts[0].files.append(str(path))
    return parts


def read_class_file(path: Path) -> Names:
    """From a `data.yaml`, or from a list of names."""
    if path.suffix.lower() in (".yaml", ".yml"):
        return yaml_names(_load(path), path)
    if path.suffix.lower() == ".json" or not (names := read_names(path)):
        raise PpalError(f"{path}: YOLO's classes must be in a data.yaml, or in a list with one name a line")
    return dict(enumerate(names))


def read_yolo_folder(inventory: Inventory) -> list[Part]:
    """Label files with no `data.yaml`."""
    lists = inventory.of_kind(Kind.CLASS_NAMES)
    homes = {Path(path).parent for path in lists}
    homes = {home.parent if home.name == "labels" and home != inventory.root else home for home in homes}
    # One list speaks for its folder, if all the labels are there: the set may have been unpacked into a folder.
    home = next(iter(homes)) if len(homes) == 1 else inventory.root
    if not all(Path(path).is_relative_to(home) for path in (*inventory.of_kind(Kind.YOLO), *inventory.images)):
        home = inventory.root
    entries, labels = _in_folder(inventory, home, declared=home in homes)
    above = (folder / name for folder in inventory.root.parents[:2] for name in ("data.yaml", "classes.txt"))
    if lists or not (path := next(filter(Path.is_file, above), None)):
        return _parts(inventory, home, entries, labels, ClassLists(lists), poses=False)
    # The folder is one split of a larger set.
    content = _load(path) if path.suffix == ".yaml" else {"names": read_names(path)}
    classes = ClassLists([], (path, yaml_names(content, path)))
    return _parts(inventory, home, entries, labels, classes, poses=bool(content.get("kpt_shape")))


def _load(path: Path) -> dict[str, Any]:
    try:
        # BaseLoader keeps every value as text, so that classes named "no" or "010" stay as they are written.
        content = yaml.load(read_bytes(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise PpalError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict) or not ("names" in content or "nc" in content):
        raise PpalError(f"{path}: not a YOLO data file: it has no 'names'")
    return content


def _in_folder(inventory: Inventory, home: Path, declared: bool) -> tuple[list[Entry], dict[str, str]]:
    labels = _label_files(inventory, inventory.images)
    entries = folder_entries(inventory, home, {image.rpartition("/")[0] for image in labels}, declared)
    others = [image for entry in entries for image in entry.images if image not in inventory.images]
    return entries, labels | _label_files(inventory, others)


def _label_files(inventory: Inventory, images: Iterable[str]) -> dict[str, str]:
    """Each image's label file, if it has one: in a usual place, or else wherever the folders pair them."""

    @cache
    def labels_in(folder: str) -> dict[str, str]:
        return {stem_of(name): f"{folder}/{name}" for name in sorted(walk(folder or "/", (".txt",), False, {}))}

    @cache
    def places(folder: str) -> list[dict[str, str]]:
        return list(filter(None, map(labels_in, label_folders(folder))))

    labels, rest = {}, []
    for image in images:
        stem = stem_of(image)
        if label := next((found[stem] for found in places(image.rpartition("/")[0]) if stem in found), None):
            labels[image] = label
        else:
            rest.append(image)
    # Where some labels are in a usual place, files in other places are more likely old versions or a model's output.
    folders = {path.rpartition("/")[0] for path in inventory.of_kind(Kind.YOLO)}
    if labels:
        folders &= {place for folder in {image.rpartition("/")[0] for image in rest} for place in label_folders(folder)}
    used = set(labels.values())
    if rest and (strays := [path for at in sorted(folders) for path in labels_in(at).values() if path not in used]):
        gallery, unlabelled, claims = Gallery([*labels, *rest], str(inventory.root)), set(rest), defaultdict(list)
        for path in strays:
            found = gallery.beside(path) or ""
            if found in unlabelled and (not used or path.rpartition("/")[0] in label_folders(found.rpartition("/")[0])):
                claims[found].append(path)
        for image, paths in claims.items():
            if len(paths) > 1:
                raise PpalError(f"{image}: its labels could be any of {some(paths)}; keep one")
            labels[image] = paths[0]
    return labels


def _parts(
    inventory: Inventory, home: Path, entries: list[Entry], labels: dict[str, str], classes: ClassLists, poses: bool
) -> list[Part]:
    """An image with no label file is background, if its split has any label file and it has none of another format."""
    if not any(entry.images for entry in entries):
        raise PpalError(f"{entries[0].source if entries else home}: holds no images that its YOLO labels could be of")
    names_for = cache(lambda folder: classes.names_for(Path(folder)))
    labelled = {entry.split for entry in entries if any(image in labels for image in entry.images)}
    elsewhere = {stem_of(path) for path in inventory.of_kind(*SIDECARS)}
    if len(elsewhere & set(map(stem_of, labels))) > len(elsewhere) / 2:  # the YOLO labels were converted from these
        elsewhere.clear()
    parts = []
    for entry in entries:
        parts.append(part := Part(entry.split, entry.source, [], []))
        if not entry.images or entry.split not in labelled:
            fault = "no image has a label file" if entry.images else "holds no images"
            is_fatal = entry.split == "train" and entry.split not in labelled
            part.problems.append(Problem(str(entry.source), "", f"{fault}; left out", is_fatal or not labelled))
            part.files += entry.images
            continue
        images = _one_for_each_label(entry.images, labels, part)
        images = [image for image in images if image in labels or stem_of(image) not in elsewhere]
        files = {labels[image]: names_for(labels[image].rpartition("/")[0]) for image in images if image in labels}
        boxes, problems = read_rows(files, poses, entry.source)
        part.problems += problems
        for image, name in zip(images, short_names(images), strict=True):
            source = labels.get(image, str(entry.source))
            part.records.append(Record(name, image, source, boxes.get(source, ()), relative=True))
        lists = {id(names): names for names in files.values() if names}
        part.classes = list(dict.fromkeys(name for names in lists.values() for name in names.values()))
        if None in files.values():
            part.classes = sorted({box.label for own in boxes.values() for box in own}, key=int)
            part.problems.append(Problem(str(entry.source), "", "found no classes.txt; classes go by their numbers"))
        if has_label_studio_notes(home):
            leave_out_empty(part)
        elif absent := [base_name(image) for image in images if image not in labels]:
            message = f"{len(absent)} images have no label file; taken to be empty: {some(absent)}"
            part.problems.append(Problem(str(entry.source), "", message))
    # An entry that holds only backgrounds has the classes of the others.
    known = list(dict.fromkeys(name for part in parts for name in part.classes))
    for part in parts:
        part.classes = known
    return parts


def _one_for_each_label(images: list[str], labels: dict[str, str], part: Part) -> list[str]:
    """`1.jpg` and `1.png` cannot share `1.txt`. A phone's original gives way to its converted copy."""
    sharers: dict[str, dict[str, None]] = defaultdict(dict)
    for image in images:
        if image in labels:
            sharers[labels[image]][image] = None
    originals: set[str] = set()
    for label, own in sharers.items():
        if len(own) > 1:
            rivals = [image for image in own if not image.lower().endswith(ORIGINALS)] or list(own)
            originals.update(own.keys() - rivals)
            if len(rivals) > 1:
                message = f"its image could be any of {some(map(base_name, rivals))}; keep one"
                part.problems.append(Problem(label, "", message, fatal=True))
    return [image for image in images if image not in originals]
