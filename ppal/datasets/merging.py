"""Which of a folder's sources are read: the likeliest, and then those that add images."""

import filecmp
import os
from contextlib import suppress
from functools import cache

from ppal.datasets.classes import read_class_folders
from ppal.datasets.dataset import base_name
from ppal.datasets.inventory import Inventory
from ppal.datasets.kinds import SIDECARS
from ppal.datasets.leftovers import used_files
from ppal.datasets.records import Part, Record
from ppal.datasets.sources import Source, Tier, sources_of
from ppal.errors import PpalError


def read_sources(inventory: Inventory, reasons: dict[str, str]) -> list[Part]:
    """The likeliest source and its peers, and then any other that labels further images.

    `reasons` gains why each of the other files was passed over.
    """
    parts: list[Part] = []
    first, claims, unlabelled = None, _Claims(), set(inventory.images)
    folder_classes = cache(lambda: {name for part in read_class_folders(inventory.root) for name in part.classes})
    for source in sources_of(inventory):
        is_peer = not first or _standing(source) == _standing(first)
        if not is_peer and not (source.files and unlabelled):
            continue
        try:
            found = source.read()
        except PpalError as error:
            if not first or (source.tier, source.kind) == (first.tier, first.kind):
                raise
            reasons |= dict.fromkeys(source.files, str(error).removeprefix(f"{source.files[0]}: "))
            continue
        if not first and source.tier is Tier.LAST_RESORT and _folders_suffice(found, folder_classes()):
            continue
        if is_peer:
            claims.refuse_rivals(found)
        elif first and (reason := _reason_to_pass(source, found, first, parts, claims)):
            reasons |= dict.fromkeys(source.files, reason)
            continue
        else:
            for part in found:
                part.leave_out(claims.taken(part), "are labelled in another file too, which is read in its place")
        claims.add(found)
        parts += found
        unlabelled -= used_files(found)
        first = first or (source if found else None)
    return parts


def _standing(source: Source) -> tuple[object, ...]:
    return source.tier, source.place, source.kind, source.scored, bool(source.split)


def _has_images(parts: list[Part]) -> bool:
    return any(os.path.exists(record.path) for part in parts for record in part.records)  # noqa: PTH110


def _folders_suffice(found: list[Part], classes: set[str]) -> bool:
    """Whether the folders are `classes`, to which `found` adds nothing."""
    return bool(classes) and (not _has_images(found) or all(classes.issuperset(part.classes) for part in found))


def _reason_to_pass(source: Source, found: list[Part], first: Source, parts: list[Part], claims: _Claims) -> str:
    """Why a further source is not read, if it is not."""
    if found and found[0].task != parts[0].task:
        return f"it is for {found[0].task}, and the {first.kind.value} labels that were read are for {parts[0].task}"
    if source.scored:
        return "its boxes have scores, as a model's output does"
    if not _has_images(found) and source.tier != first.tier:
        return "none of its images is there"
    count, taken = sum(len(part.records) for part in found), sum(len(claims.taken(part)) for part in found)
    # A few shared images do not make it a second copy, unless the first source chose its images by a list.
    is_sibling = (source.tier, source.place, source.kind) == (first.tier, first.place, first.kind)
    may_add = first.tier > Tier.VOC_ANNOTATIONS and (is_sibling or source.kind in SIDECARS)
    if taken and not (may_add and taken < count / 2):
        return f"other files, which were read, label {taken:,} of the same images"
    return ""


class _Claims:
    """The images that have been read, and the part that labels each."""

    def __init__(self) -> None:
        self._parts: dict[str, Part] = {}
        self._alike: dict[tuple[str, int], list[str]] = {}
        self._unmeasured: list[str] = []  # not yet in `_alike`, which most data sets never need

    def add(self, parts: list[Part]) -> None:
        for part in parts:
            self._parts.update((record.path, part) for record in part.records)
            self._unmeasured += [record.path for record in part.records]

    def taken(self, part: Part) -> list[int]:
        """The rows of the images that have been read, or that are copies under the same name, as in a backup."""
        for path in self._unmeasured:
            self._alike.setdefault(_name_and_length(path), []).append(path)
        self._unmeasured.clear()
        return [row for row, record in enumerate(part.records) if record.path in self._parts or self._is_copy(record)]

    def _is_copy(self, record: Record) -> bool:
        with suppress(OSError, ValueError):
            alike = self._alike.get(_name_and_length(record.path), ())
            return any(filecmp.cmp(path, record.path, shallow=False) for path in alike)
        return False

    def refuse_rivals(self, parts: list[Part]) -> None:
        """Two files of equal standing for one image of one split are versions, and only the user knows which holds."""
        for part in parts:
            for record in part.records:
                if (other := self._parts.get(record.path)) and other.split == part.split:
                    advice = "name one with --data, and any evaluation data with --val-data"
                    raise PpalError(f"both {other.source} and {part.source} label {record.name}; {advice}")


def _name_and_length(path: str) -> tuple[str, int]:
    return base_name(path), os.path.getsize(path) if os.path.isfile(path) else -1  # noqa: PTH113, PTH202
