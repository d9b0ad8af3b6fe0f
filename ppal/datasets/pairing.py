"""Pairing annotations with image files, for formats with one file a split and for those with one file an image."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from ppal.datasets.dataset import base_name
from ppal.datasets.frames import Frame, part_of, task_of
from ppal.datasets.gallery import stem_of
from ppal.datasets.images import as_on_disk
from ppal.datasets.inventory import Inventory, prefix_of
from ppal.datasets.records import Part, Problem
from ppal.datasets.split_names import split_of, split_words
from ppal.errors import PpalError


def locate(inventory: Inventory, path: Path, split: str, names: list[str], subset: str = "") -> list[tuple[str, str]]:
    """The name and the path of each image that the annotation file `path` lists.

    They are in the usual folder that holds most of a sample of them, with their own folders or else without. Any that
    is not there is looked up among all the images. `subset` is the tool's own name for the split.
    """
    split = split or split_of(subset, path.stem, path.parent.name)
    words = [word for word in split_words(subset, path.stem, path.parent.name, split) if split_of(word) == split]
    told = [inner for word in words for inner in (word, f"images/{word}", f"{word}/images")]
    inners = dict.fromkeys([subset, f"images/{subset}" if subset else "", "", *told, "images", "data", "JPEGImages"])
    places = [(root / inner, flat) for flat in (False, True) for root in path.parents[:3] for inner in inners]
    sample = names[:: len(names) // 20 + 1]

    def found(place: tuple[Path, bool]) -> int:
        folder, flat = place
        paths = (as_on_disk(str(folder / (base_name(name) if flat else name))) for name in sample)
        return sum(map(os.path.isfile, paths))

    best = next((place for place in places if found(place) == len(sample)), None) or max(places, key=found)
    folder, flat = best if found(best) else (path.parent, False)
    prefix, located = prefix_of(folder), []
    for stated in names:
        name = base_name(stated) if flat else stated
        image = name if name.startswith("/") else prefix + name
        if "./" in name:
            image = os.path.normpath(image)
        if image not in inventory.images and not os.path.isfile(as_on_disk(image)):  # noqa: PTH113, SIM102
            if elsewhere := inventory.gallery.named(stated, str(path), split):
                name, image = os.path.relpath(elsewhere, inventory.root), elsewhere
        located.append((name, image))
    return located


def listed_part(
    inventory: Inventory, path: Path, split: str, frames: list[Frame], task: str = "", classes: Iterable[str] = ()
) -> Part:
    """The frames of one file, which names their images."""
    places = locate(inventory, path, split, [frame.name for frame in frames], frames[0].subset if frames else "")
    for frame, place in zip(frames, places, strict=True):
        frame.name, frame.path = place
    return part_of(path, split, task or task_of(frames), classes, frames)


def read_sidecars(
    inventory: Inventory, files: list[str], parse: Callable[[Path], Frame], split: str | None = None
) -> list[Part]:
    """Files that describe one image each. Without `split`, their folders tell it, or else their images' folders."""
    groups: dict[str, list[Frame]] = defaultdict(list)
    problems: dict[str, Problem] = {}
    for file in files:
        try:
            frame = parse(Path(file))
            frame.source, frame.path = file, _image_of(inventory, file, frame.name)
        except PpalError as error:
            problems[file] = Problem(file, "", str(error).removeprefix(f"{file}: "), fatal=True)
        else:
            groups[inventory.split(file) or inventory.split(frame.path) if split is None else split].append(frame)
    task, parts = task_of([frame for frames in groups.values() for frame in frames]), []
    for told, frames in groups.items():
        for frame, name in zip(frames, short_names([frame.path for frame in frames]), strict=True):
            frame.name = name
        parts.append(part_of(Path(common_folder([frame.source for frame in frames])), told, task, (), frames))
    if problems:
        parts = parts or [Part(split or "", inventory.root, [], [])]
        parts[0].problems += problems.values()
        parts[0].files += problems
    return parts


def common_folder(paths: list[str]) -> str:
    return os.path.commonpath({path.rpartition("/")[0] or "/" for path in paths})


def short_names(paths: list[str]) -> list[str]:
    """Each path from the folder that all of them share."""
    start = len(prefix_of(common_folder(paths))) if paths else 0
    return [path[start:] for path in paths]


def _image_of(inventory: Inventory, file: str, stated: str) -> str:
    """A stated name goes stale when files are renamed, so the annotation file's own name comes first."""
    folder = file.rpartition("/")[0]
    written = os.path.normpath(os.path.join(folder, stated))  # noqa: PTH118
    if "/" in stated and stem_of(stated) == stem_of(file) and os.path.isfile(written):  # noqa: PTH113
        return written
    gallery = inventory.gallery
    image = gallery.beside(file, stated) or (stated and gallery.named(stated, file))
    return image or f"{folder}/{base_name(stated) or stem_of(file) + '.jpg'}"
