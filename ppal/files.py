"""Writes that survive a kill or a full disk."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ppal.errors import PpalError

SCRATCH_PREFIX = ".partial-"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write. It replaces `path` once it is whole and on the disk, or else is removed."""
    scratch = path.with_name(f"{SCRATCH_PREFIX}{uuid.uuid4().hex[:8]}-{path.name}")  # runs may share a cache
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("r+b") as file:
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise PpalError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder of the same name to fill. It takes the place of `path`, which must be empty or absent."""
    if path.is_dir() and (os.path.ismount(path) or path.samefile(".")):  # such a folder cannot be replaced
        raise PpalError(f"{path} is the current folder or a mount point; name a new folder inside it")
    outer = path.with_name(f"{SCRATCH_PREFIX}{path.name}")
    try:
        shutil.rmtree(outer, ignore_errors=True)  # from a process that was killed
        (outer / path.name).mkdir(parents=True)
        try:
            yield outer / path.name
            (outer / path.name).replace(path)
        finally:
            shutil.rmtree(outer, ignore_errors=True)
    except OSError as error:
        raise PpalError(f"cannot write {path}: {error.strerror or error}") from error


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content)
