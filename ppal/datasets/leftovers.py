"""The last step of reading: naming each file that looks like an image or an annotation, and was not read."""

import os
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from unicodedata import normalize

from ppal.datasets.folders import printable
from ppal.datasets.gallery import stem_of
from ppal.datasets.inventory import Inventory
from ppal.datasets.kinds import Kind
from ppal.datasets.records import Part, Problem
from ppal.datasets.split_names import split_named, split_of
from ppal.errors import some

_MOST_FOLDERS = 50  # with one kind of leftover; any more share one note


def leftovers(inventory: Inventory, parts: list[Part], reasons: dict[str, str]) -> list[Problem]:
    """`reasons` says why an annotation file was passed over, where that is known."""
    used = used_files(parts)
    groups: dict[str, list[str]] = defaultdict(list)
    for path in unread(inventory.documents, used):
        kind = inventory.documents[path]
        if _is_annotation(inventory, path, kind):
            groups[f"not read ({kind.value} file): {reasons.get(path) or _reason(inventory, path, kind)}"].append(path)
    groups["left out: no annotation that was read covers this image"] = unread(inventory.images, used)
    groups["left out: this type of image is not read; convert it to PNG or JPEG"] = inventory.other_images
    problems = [problem for message, paths in groups.items() for problem in by_folder(paths, message)]
    return problems + [Problem(folder, "", f"{why}; left out") for folder, why in inventory.unreadable.items()]


def used_files(parts: list[Part]) -> set[str]:
    used = {path for part in parts for path in (str(part.source), *part.files)}
    used.update(record.path for part in parts for record in part.records)
    used.update(record.source for part in parts for record in part.records)
    return used


def unread(paths: Iterable[str], used: set[str]) -> list[str]:
    """Those of `paths` that are not in `used`, by whatever link to their folder or form of an accent."""
    real = cache(os.path.realpath)

    def spelling(path: str) -> str:
        folder, _, name = path.rpartition("/")
        return "" if "\0" in folder else normalize("NFC", f"{real(folder)}/{name}")

    rest = [path for path in paths if path not in used]
    spellings = set(map(spelling, used)) if rest else set()
    return [path for path in rest if spelling(path) not in spellings]


def by_folder(paths: Iterable[str], message: str) -> list[Problem]:
    """One note for each folder, which names the files."""
    folders: dict[str, list[str]] = defaultdict(list)
    for path in paths:
        folder, _, name = printable(path).rpartition("/")
        folders[folder].append(name)
    problems = [
        Problem(folder, "", f"{len(names):,} files ({some(names)}), each {message}")
        if len(names) > 1
        else Problem(f"{folder}/{names[0]}", "", message)
        for folder, names in list(folders.items())[:_MOST_FOLDERS]
    ]
    if rest := list(folders)[_MOST_FOLDERS:]:
        count = sum(len(folders[folder]) for folder in rest)
        problems.append(Problem("", "", f"{count:,} more files, in {some(rest)}, each {message}"))
    return problems


def is_empty(path: str) -> bool:
    return os.path.isfile(path) and not os.path.getsize(path)  # noqa: PTH113, PTH202


def _is_annotation(inventory: Inventory, path: str, kind: Kind) -> bool:
    if kind is Kind.IMAGE_LIST:
        return bool(split_named(stem_of(path)))
    if kind is Kind.OTHER:
        folders = inventory.folders_of(path)
        in_place = any(name.lower() in ("annotations", "labels") for name in folders[-1:])
        is_split = split_of(stem_of(path)) if path.lower().endswith((".json", ".xml", ".csv")) else ""
        return bool(in_place or is_split or inventory.is_sidecar(path) or is_empty(path))
    return kind is not Kind.CLASS_NAMES


def _reason(inventory: Inventory, path: str, kind: Kind) -> str:
    if is_empty(path):
        return "it is empty"
    if kind in (Kind.FOREIGN, Kind.OTHER, Kind.RESULTS):
        return "it holds no labels in a format that is read"
    if kind is Kind.YOLO and not inventory.is_sidecar(path):
        return "no image has its name"
    return "it is not part of the layout that was read"
