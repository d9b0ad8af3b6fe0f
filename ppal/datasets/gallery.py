"""Finding the image file that an annotation means, among all the images of a data set."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from unicodedata import normalize
from urllib.parse import unquote

from ppal.datasets.dataset import base_name
from ppal.datasets.images import SUFFIXES
from ppal.datasets.split_names import split_named
from ppal.errors import PpalError, some

# Folder names that say what is inside, and nothing of which part of the data it is.
IMAGE_FOLDERS = ("images", "jpegimages", "image", "imgs", "img", "photos", "pictures")
ANNOTATION_FOLDERS = ("annotations", "annotation", "labels", "label", "ann", "anno", "xml", "xmls", "json", "jsons")

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio's
ORIGINALS = (".heic", ".heif", ".avif")  # few annotation tools open these, so people label a converted copy
_SPLITS = frozenset({"train", "val", "test"})

type _Hints = tuple[str, str]  # the annotation file's folder, and the folders that it states


def stem_of(path: str) -> str:
    return base_name(path).rpartition(".")[0]


class Gallery:
    """Images by name. Of several with one name, the right one is in the folders that the annotation is in, or states.

    So `labels/north/1.xml` goes with `photos/north/1.jpg`, and never with `photos/south/1.jpg`.
    """

    def __init__(self, images: Iterable[str], root: str) -> None:
        self._by_stem: dict[str, dict[str, list[str]]] = defaultdict(dict)  # stem: folder: names
        folders = set()
        for path in images:
            folder, _, name = path.rpartition("/")
            self._by_stem[_folded(stem_of(name))].setdefault(folder, []).append(name)
            folders.add(folder)
        self._top = os.path.commonpath([root, *(folder or "/" for folder in folders)])
        self._marks = {folder: self._marks_of(folder) for folder in folders}
        self._with_mark: dict[str, set[str]] = defaultdict(set)
        for folder, marks in self._marks.items():
            for mark in marks:
                self._with_mark[mark].add(folder)
        self._has_plain_folder = frozenset() in self._marks.values()
        self._eligible = cache(self._eligible_folders)

    def named(self, stated: str, source: str, split: str = "") -> str | None:
        """The image that the annotation file `source` calls `stated`, which may lack its suffix."""
        folders, _, name = stated.rpartition("/")
        stem = stem_of(name) if name.lower().endswith(SUFFIXES) else name
        hints = source.rpartition("/")[0], f"{folders}/{split}"
        return self._find(stem, name[len(stem) :], hints, source, same_suffix=True)

    def beside(self, source: str, stated: str = "") -> str | None:
        """The image that the file `source` is named after, as `1.xml` or `1.jpg.xml`. Only the stated suffix counts."""
        stem, suffix = stem_of(source), os.path.splitext(stated)[1]  # noqa: PTH122
        hints = source.rpartition("/")[0], ""
        found = self._find(stem, suffix, hints, source, same_suffix=False)
        return found or (self.named(stem, source) if stem.lower().endswith(SUFFIXES) else None)

    def _find(self, stem: str, suffix: str, hints: _Hints, source: str, same_suffix: bool) -> str | None:
        for spelling in dict.fromkeys([stem, unquote(stem), _UPLOAD_PREFIX.sub("", unquote(stem))]):
            if holders := self._by_stem.get(_folded(spelling)):
                ranked = self._ranked(holders, spelling, suffix, hints, same_suffix)
                best = [path for rank, path in ranked if rank == ranked[0][0]]
                if len(best) > 1:
                    shown = some(os.path.relpath(path, self._top) for path in best)
                    raise PpalError(f"{source}: the image {stem + suffix!r} could be any of {shown}; keep one")
                if best:
                    return best[0]
        return None

    def _ranked(
        self, holders: dict[str, list[str]], stem: str, suffix: str, hints: _Hints, same_suffix: bool
    ) -> list[tuple[tuple[int, ...], str]]:
        """The images that may be meant, the likeliest first."""
        own = hints[0]
        wanted, eligible = self._eligible(hints)
        fewer = holders if eligible is None or len(holders) < len(eligible) else eligible
        ranked = []
        for folder in fewer:
            if folder not in holders or (eligible is not None and folder not in eligible):
                continue
            marks = self._marks[folder]
            if wanted & _SPLITS and marks & _SPLITS and not wanted & marks & _SPLITS:
                continue
            for name in holders[folder]:
                other_suffix = bool(suffix) and not name.lower().endswith(suffix.lower())
                # In a folder of another name, a file with another suffix may well be a mask or a preview.
                if other_suffix and (same_suffix or (marks - wanted and self._has_plain_folder)):
                    continue
                distance = -len(os.path.commonpath([own or "/", folder or "/"]))
                where = bool(marks - wanted), distance, folder != own, base_name(folder) != "JPEGImages"
                spelling = other_suffix, stem_of(name) != stem, name != stem + suffix, name.lower().endswith(ORIGINALS)
                ranked.append(((*where, *spelling), f"{folder}/{name}"))
        return sorted(ranked)

    def _eligible_folders(self, hints: _Hints) -> tuple[frozenset[str], set[str] | None]:
        """The marks in `hints`, and the folders that have all of those that any folder has. None stands for all."""
        own, stated = hints
        wanted = self._marks_of(own) | self._marks_of(stated)
        holders = sorted((self._with_mark[mark] for mark in wanted if mark in self._with_mark), key=len)
        return wanted, holders[0].intersection(*holders[1:]) if holders else None

    def _marks_of(self, folder: str) -> frozenset[str]:
        """The folder names that tell one part of the data from another, with one spelling for each split."""
        inner = folder.removeprefix(self._top) if f"{folder}/".startswith(f"{self._top}/") else folder
        names = set(_folded(inner).split("/")) - {"", ".", "..", *IMAGE_FOLDERS, *ANNOTATION_FOLDERS}
        return frozenset(split_named(name) or name for name in names)


def _folded(name: str) -> str:
    """Windows and macOS take names that differ in case, or in the form of an accent, for one."""
    return name.lower() if name.isascii() else normalize("NFC", name).casefold()
