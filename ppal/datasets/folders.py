"""Finding files in folders, and scanning a folder of raw images."""

import os
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from ppal.datasets.dataset import Images
from ppal.datasets.images import SUFFIXES, BadImage, inspect
from ppal.errors import PpalError

IGNORE_MARK = ".ppal-ignore"  # a folder that holds this file, as each batch does, is left out of the folders above it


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
    for name in sorted(_walk(top, SUFFIXES, True, unreadable)):
        path = prefix + name
        if not name.isascii() and (shown := _printable(name)) != name:
            unreadable[shown] = "named in another encoding than UTF-8"
            continue
        try:
            status, header = os.stat(path), known.get(name)  # noqa: PTH116  (a hot path)
            if header is None or header[:2] != (status.st_size, status.st_mtime_ns):
                header = Header(status.st_size, status.st_mtime_ns, *inspect(path))
        except BadImage as error:
            unreadable[name] = error.reason
        except OSError as error:
            unreadable[name] = f"unreadable: {error.strerror}"
        else:
            headers[name] = header
            paths.append(path)
    table = np.fromiter(chain.from_iterable(headers.values()), np.int64, 5 * len(headers)).reshape(-1, 5)
    return Scan(Images(list(headers), paths, table[:, 2:4].copy(), table[:, 4].copy()), headers, unreadable)


def files_in(folder: Path, suffixes: tuple[str, ...], deep: bool = False) -> list[Path]:
    """The files with one of `suffixes` in any case, sorted. Hidden ones, such as macOS's `._name`, are passed over."""
    names = sorted(_walk(str(folder), suffixes, deep, {}), key=lambda name: name.split("/"))
    return [folder / name for name in names]


def folders_in(root: Path) -> list[Path]:
    return sorted(path for path in root.iterdir() if path.is_dir() and not path.name.startswith((".", "__")))


def _printable(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


def _walk(top: str, suffixes: tuple[str, ...], deep: bool, unreadable: dict[str, str]) -> Iterator[str]:
    """Names within `top`. Each folder is entered once, by a link only if nothing else leads there, never upwards."""
    seen = set(Path(os.path.realpath(top)).parents)
    waiting = deque([""])
    while waiting:
        inner = waiting.popleft()
        folder = Path(os.path.realpath(Path(top, inner)))
        if folder in seen or (inner and os.path.exists(folder / IGNORE_MARK)):  # noqa: PTH110  (it never raises)
            continue
        seen.add(folder)
        links = []
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.name.startswith("."):
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        waiting.extendleft([f"{inner}{entry.name}/"] * deep)
                    elif entry.is_symlink() and os.path.isdir(entry.path):  # noqa: PTH112
                        links += [f"{inner}{entry.name}/"] * deep
                    elif entry.name.lower().endswith(suffixes) and (entry.is_symlink() or entry.is_file()):
                        yield inner + entry.name
        except OSError as error:
            unreadable[_printable(inner or "./")] = f"unreadable: {error.strerror}"
        waiting.extend(sorted(links))
