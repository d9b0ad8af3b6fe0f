"""Scanning a folder of raw images."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from ppal.datasets.dataset import Images
from ppal.datasets.folders import printable, walk
from ppal.datasets.identity import file_digest
from ppal.datasets.images import SUFFIXES, BadImage, inspect
from ppal.errors import PpalError


class Header(NamedTuple):
    size_bytes: int
    mtime_ns: int
    width: int
    height: int
    digest: int


@dataclass(frozen=True)
class Scan:
    images: Images  # named by their paths within the folder, and sorted by those
    headers: dict[str, Header]
    unreadable: dict[str, str]  # name: reason


def scan(folder: Path, known: Mapping[str, Header] = MappingProxyType({})) -> Scan:
    """The images in `folder`, at any depth. A file with the size and time that `known` gives is not opened."""
    top = os.path.abspath(folder.expanduser())  # noqa: PTH100  (links stay as they are)
    if not Path(top).is_dir():
        raise PpalError(f"{folder}: no such folder")
    prefix = top.rstrip(os.sep) + os.sep
    headers: dict[str, Header] = {}
    unreadable: dict[str, str] = {}
    paths = []
    for name in sorted(walk(top, SUFFIXES, True, unreadable)):
        path = prefix + name
        if not name.isascii() and (shown := printable(name)) != name:
            unreadable[shown] = "named in another encoding than UTF-8"
            continue
        try:
            status, header = os.stat(path), known.get(name)  # noqa: PTH116  (a hot path)
            if header is None or header[:2] != (status.st_size, status.st_mtime_ns):
                header = Header(status.st_size, status.st_mtime_ns, *inspect(path)[:2], file_digest(path))
        except BadImage as error:
            unreadable[name] = error.reason
        except OSError as error:
            unreadable[name] = f"unreadable: {error.strerror}"
        else:
            headers[name] = header
            paths.append(path)
    table = np.fromiter(chain.from_iterable(headers.values()), np.int64, 5 * len(headers)).reshape(-1, 5)
    return Scan(Images(list(headers), paths, table[:, 2:4].copy(), table[:, 4].copy()), headers, unreadable)
