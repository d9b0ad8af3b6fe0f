"""Which images a YOLO set has in each split: those that `data.yaml` names, those in lists, or those in its folders."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ppal.datasets.folders import files_in, walk
from ppal.datasets.gallery import IMAGE_FOLDERS, stem_of
from ppal.datasets.images import SUFFIXES
from ppal.datasets.inventory import Inventory, prefix_of
from ppal.datasets.kinds import Kind
from ppal.datasets.pairing import common_folder
from ppal.datasets.records import Problem, read_lines
from ppal.datasets.split_names import split_named, split_of
from ppal.errors import PpalError

_SETTINGS = ("path", "names", "nc", "download", "yaml_file")
_ORDER = ("trainval", "train", "", "val", "test")


@dataclass(frozen=True)
class Entry:
    """A folder or a list, with its images."""

    split: str
    source: Path
    images: list[str]


def yaml_entries(inventory: Inventory, path: Path, content: dict[str, Any]) -> tuple[list[Entry], list[Problem]]:
    """The keys may be any tool's names for the splits. If none is one, every key that leads to images counts."""
    base = content.get("path")
    roots = [path.parent / base, path.parent] if isinstance(base, str) else [path.parent]
    stated = {key: value for key, value in content.items() if key not in _SETTINGS and value not in ("", "null", "~")}
    has_splits = any(map(split_named, stated))
    if has_splits and "test" not in map(split_named, content):
        stated["test"] = "test/images"  # older Roboflow exports have this split but do not name it
    entries: dict[tuple[str, Path], Entry] = {}
    notes = []
    for key, value in stated.items():
        split = split_named(key)
        for written in value if isinstance(value, list) else [value]:
            if split and not isinstance(written, str):
                raise PpalError(f"{path}: '{key}' must be a path or a list of paths")
            source = _locate(written, roots) if isinstance(written, str) and written else None
            if source and not split and (source in roots or not (source.is_dir() or source.suffix == ".txt")):
                continue
            if source and (split or not has_splits):
                entries[split, source] = _entry(inventory, split or split_of(key), source, roots)
            elif source:
                notes.append(Problem(str(path), "", f"'{key}' is not train, val or test; {written!r} is not read"))
            elif split == "val" and "roboflow" in content:  # which names all three splits, even empty ones
                notes.append(Problem(str(path), "", f"cannot find the {key} images, {written!r}; left out"))
            elif split and split != "test":
                raise PpalError(f"{path}: cannot find the {key} images, {written!r}")
            elif split and key in content and not written.startswith("../test"):
                notes.append(Problem(str(path), "", f"cannot find the {key} images, {written!r}; left out"))
    return sorted(entries.values(), key=lambda entry: _ORDER.index(entry.split)), notes


def folder_entries(inventory: Inventory, home: Path, labelled: set[str], declared: bool) -> list[Entry]:
    """The lists in `home` that are named after splits, or else its images by the splits that their folders tell.

    Only folders in `labelled` count, unless the classes are `declared` in `home` for all that is there.
    """
    lists = [Path(path) for path in inventory.of_kind(Kind.IMAGE_LIST) if split_named(stem_of(path))]
    if lists := [path for path in lists if path.parent == home]:
        return [_entry(inventory, split_named(path.stem), path, [home]) for path in lists]
    top = prefix_of(home / "images" if (home / "images").is_dir() else home)
    # Beside a labelled `images` folder, others are more likely a model's output than further labels.
    scope = top if any(prefix_of(folder).startswith(top) for folder in labelled) else prefix_of(home)
    folders: dict[str, list[str]] = defaultdict(list)
    for image in inventory.images or _absent_images(home / "labels", home / "images"):
        if image.startswith(scope):
            folders[image.rpartition("/")[0]].append(image)
    splits: dict[str, list[str]] = defaultdict(list)
    for folder, images in folders.items():
        is_waiting = re.search("unlabell?ed|unannotated|to.?do", folder.removeprefix(str(home)).lower())
        if folder in labelled or (declared and images[0].startswith(top) and not is_waiting):
            splits[inventory.split(images[0])] += images
    return [Entry(split, Path(common_folder(images)), images) for split, images in splits.items()]


def label_folders(folder: str) -> list[str]:
    """Where the labels of the images in `folder` usually are: with `labels` in place of `images`, or beside them."""
    names = folder.split("/")
    places = [at for at, name in enumerate(names) if name.lower() in IMAGE_FOLDERS][::-1]

    def mirrors(*words: str) -> list[str]:
        return ["/".join([*names[:at], word, *names[at + 1 :]]) for word in words for at in places]

    return [*mirrors("labels"), folder, f"{folder}/labels", *mirrors("Labels", "annotations", "Annotations")]


def _entry(inventory: Inventory, split: str, source: Path, roots: list[Path]) -> Entry:
    if not source.is_dir():
        return Entry(split, source, _listed(source, list(dict.fromkeys([source.parent, *roots]))))
    prefix, mirror = prefix_of(source), Path(label_folders(str(source))[0])
    images = [prefix + name for name in sorted(walk(str(source), SUFFIXES, True, {}))]
    inventory.include(source)
    inventory.include(mirror)
    absent = (source / "labels", source / "images") if mirror == source else (mirror, source)
    return Entry(split, source, images or _absent_images(*absent))


def _absent_images(labels: Path, images: Path) -> list[str]:
    """Labels whose images are all absent are still counted, and each image is reported as missing."""
    files = [path for path in files_in(labels, (".txt",), deep=True) if path.name != "classes.txt"]
    return [str(images / path.relative_to(labels).with_suffix(".jpg")) for path in files]


def _listed(source: Path, roots: list[Path]) -> list[str]:
    """Each line counts from any of `roots`. An absent image is placed by its label file."""
    images = []
    folders: dict[str, str] = {}  # as written: as found
    for _, line in read_lines(source):
        line = line.replace("\\", "/")
        written, _, name = line.rpartition("/")
        if written not in folders or not os.path.isfile(f"{folders[written]}/{name}"):  # noqa: PTH113
            found = _locate(line, roots) or _locate(f"{line.rpartition('.')[0]}.txt", roots)
            folders[written] = str(found.parent) if found else folders.get(written, str(source.parent / written))
        images.append(f"{folders[written]}/{name}")
    return images


def _locate(entry: str, roots: list[Path]) -> Path | None:
    """Where `entry` leads. Exporters write paths that hold only on their own machine, so leading parts may go.

    The data's own folder is tried before a path that leaves it: Roboflow's `../train` means `./train`.
    """
    written = Path(entry.strip().replace("\\", "/"))
    parts = [part for part in written.parts if part not in ("..", written.anchor)]
    shortest = 2 if len(parts) > 1 and split_of(parts[-2]) else 1  # test/images is not just any images folder
    tails = [Path(*parts[start:]) for start in range(len(parts) - shortest + 1)]
    tries = [written, *tails] if written.is_absolute() else [*tails[:1], written, *tails[1:]]
    found = (root / path for path in tries for root in roots if os.path.exists(root / path))  # noqa: PTH110
    return next((Path(os.path.normpath(path)) for path in found), None)
