"""Scanning a folder of raw images."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ppal.arrays import Ints
from ppal.datasets.dataset import Images
from ppal.datasets.folders import printable, walk
from ppal.datasets.identity import Identified, identify, user_memo
from ppal.datasets.images import SUFFIXES
from ppal.errors import PpalError
from ppal.progress import Progress


@dataclass(frozen=True)
class Scan:
    images: Images  # named by their paths within the folder, and sorted by those
    unreadable: dict[str, str]  # name: reason
    files: Identified  # the unreadable ones too

    def appeared(self) -> Ints:
        """The digests that have come since `files.settle()` was last called."""
        return self.files.digests[self.files.new > 0]


def scan(folder: Path, memo: Path | None = None, progress: Progress | None = None) -> Scan:
    """The images in `folder`, at any depth. What is read is remembered in the file `memo`, or in the user's cache."""
    top = os.path.abspath(folder.expanduser())  # noqa: PTH100  (links stay as they are)
    if not Path(top).is_dir():
        raise PpalError(f"{folder}: no such folder")
    prefix = top.rstrip(os.sep) + os.sep
    unreadable: dict[str, str] = {}
    names = sorted(walk(top, SUFFIXES, True, unreadable))
    if garbled := {name for name in names if not name.isascii() and printable(name) != name}:
        unreadable |= dict.fromkeys(map(printable, sorted(garbled)), "named in another encoding than UTF-8")
        names = [name for name in names if name not in garbled]
    paths = [prefix + name for name in names]
    files = identify(paths, memo or user_memo("scan", paths, top), progress or Progress(), len(prefix))
    images = Images(names, paths, files.sizes, files.digests)
    if files.faults:
        unreadable |= {names[row]: fault.reason for row, fault in files.faults.items()}
        images = images.take(np.delete(np.arange(len(names)), list(files.faults)))
    return Scan(images, unreadable, files)
