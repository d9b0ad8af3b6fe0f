"""The files under the path that the user gave: its images, and its other files by their kind."""

import os
from functools import cached_property
from itertools import islice
from pathlib import Path

from ppal.datasets.folders import walk
from ppal.datasets.gallery import ANNOTATION_FOLDERS, IMAGE_FOLDERS, Gallery, stem_of
from ppal.datasets.images import SUFFIXES
from ppal.datasets.kinds import DOCUMENT_SUFFIXES, Kind, kind_of
from ppal.datasets.split_names import split_named, split_of

MAX_NEARBY_FILES = 50_000  # around a file that the user names, a folder with more than these is not searched

_OTHER_IMAGES = (
    *(".gif", ".jp2", ".j2k", ".jxl", ".jpe", ".mpo", ".heic", ".heif", ".avif", ".jfif", ".pbm", ".pgm", ".ppm"),
    *(".pnm", ".tga", ".exr", ".hdr", ".psd", ".svg", ".dcm", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raw"),
)


class Inventory:
    """All paths are absolute. Around a single file, `whole` is false, and only what a reader includes is listed."""

    def __init__(self, root: Path, whole: bool = True) -> None:
        self.root, self.whole = root, whole
        self.images: dict[str, None] = {}  # an ordered set
        self.documents: dict[str, Kind] = {}
        self.other_images: list[str] = []  # of types that are not read
        self.unreadable: dict[str, str] = {}  # folder: reason
        self._walked: list[Path] = []
        if whole:
            self.include(root)

    def include(self, folder: Path) -> None:
        """List `folder` too, at any depth."""
        if not folder.is_dir() or any(map(folder.is_relative_to, self._walked)):
            return
        self._walked.append(folder)
        unreadable: dict[str, str] = {}
        prefix = prefix_of(folder)
        for name in sorted(walk(str(folder), SUFFIXES + DOCUMENT_SUFFIXES + _OTHER_IMAGES, True, unreadable)):
            if name.lower().endswith(SUFFIXES):
                self.images[prefix + name] = None
            elif name.lower().endswith(DOCUMENT_SUFFIXES):
                self.documents[prefix + name] = kind_of(prefix + name)
            else:
                self.other_images.append(prefix + name)
        self.unreadable |= {prefix + name: reason for name, reason in unreadable.items()}

    def of_kind(self, *kinds: Kind) -> list[str]:
        return [path for path, kind in self.documents.items() if kind in kinds]

    def folders_of(self, path: str) -> list[str]:
        """The names of the folders from the root down to the file `path`. None, if it lies outside."""
        prefix = prefix_of(self.root)
        return path[len(prefix) :].split("/")[:-1] if path.startswith(prefix) else []

    def split(self, path: str) -> str:
        """The split that the file's folders tell, the innermost first, or else nothing.

        `test_set` tells one only in a layout that has the like of `train_set`, since `test_tube` may be just a folder.
        """
        tell = split_of if self._has_training_folder else split_named
        return next(filter(None, map(tell, reversed(self.folders_of(path)))), "")

    def is_sidecar(self, path: str) -> bool:
        """Whether the file is named after one of the images."""
        return stem_of(path) in self._image_names

    @cached_property
    def gallery(self) -> Gallery:
        """The images that annotations may refer to: those under the root, or else those next door."""
        limit = None if self.whole else MAX_NEARBY_FILES
        images = list(self.images) if self.whole else _images_in(self.root, limit)
        holds_annotations = self.root.name.lower() in ANNOTATION_FOLDERS
        if self.whole or holds_annotations:
            names = ["JPEGImages", *(spelled for name in IMAGE_FOLDERS for spelled in (name, name.title()))]
            for folder in (above / name for above in self.root.parents[:2] for name in names):
                images = images or _images_in(folder, limit)
        if holds_annotations:
            images = images or _images_in(self.root.parent, MAX_NEARBY_FILES)
        return Gallery(images, str(self.root))

    @cached_property
    def _image_names(self) -> set[str]:
        return {name for path in self.images for name in (stem_of(path), path.rpartition("/")[2])}

    @cached_property
    def _has_training_folder(self) -> bool:
        folders = {path.rpartition("/")[0] for path in (*self.images, *self.documents)}
        return any(split_of(name) == "train" for folder in folders for name in self.folders_of(f"{folder}/"))


def prefix_of(folder: Path | str) -> str:
    """The folder's path with a final slash."""
    return os.path.join(folder, "")  # noqa: PTH118


def _images_in(folder: Path, limit: int | None) -> list[str]:
    """None at all past `limit` files, since a part of the list could make an ambiguous name seem clear."""
    names = list(islice(walk(str(folder), ("",), True, {}), limit))
    prefix = prefix_of(folder)
    return [] if len(names) == limit else [prefix + name for name in sorted(names) if name.lower().endswith(SUFFIXES)]
