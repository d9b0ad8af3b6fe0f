"""Finding files in folders."""

import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path

IGNORE_MARK = ".ppal-ignore"  # a folder that holds this file, as each batch does, is left out of the folders above it


def files_in(folder: Path, suffixes: tuple[str, ...], deep: bool = False) -> list[Path]:
    """The files with one of `suffixes` in any case, sorted. Hidden ones, such as macOS's `._name`, are passed over."""
    names = sorted(walk(str(folder), suffixes, deep, {}), key=lambda name: name.split("/"))
    return [folder / name for name in names]


def folders_in(root: Path) -> list[Path]:
    return sorted(path for path in root.iterdir() if path.is_dir() and not _is_left_out(path))


def _is_left_out(folder: Path) -> bool:
    return folder.name.startswith(".") or os.path.exists(folder / IGNORE_MARK)  # noqa: PTH110  (it never raises)


def printable(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


def walk(top: str, suffixes: tuple[str, ...], deep: bool, unreadable: dict[str, str]) -> Iterator[str]:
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
                    elif entry.name.lower().endswith(suffixes) and _is_file_or_dangles(entry):
                        yield inner + entry.name
        except OSError as error:
            unreadable[printable(inner or "./")] = f"unreadable: {error.strerror}"
        waiting.extend(sorted(links))


def _is_file_or_dangles(entry: os.DirEntry[str]) -> bool:
    """Opening a pipe would wait for ever, so no link to one counts. A link to nothing does, to be reported."""
    if not entry.is_symlink():
        return entry.is_file()
    return os.path.isfile(entry.path) or not os.path.exists(entry.path)  # noqa: PTH110, PTH113  (they never raise)
