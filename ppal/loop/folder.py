"""A run's folder: one process at a time, and one experiment for good."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from ppal.errors import PpalError, some
from ppal.files import SCRATCH_PREFIX
from ppal.loop.ledger import LEDGER_FILE, RESULTS_FILE, Ledger

CONFIG_FILE = "config.py"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder, or refuse if another process does.

    SQLite's lock serves on every platform. It ends with the process that took it, even when that is killed, and
    forked data loaders do not inherit it.
    """
    if not (folder / LEDGER_FILE).exists():
        for file in (RESULTS_FILE, CONFIG_FILE, "round-0"):
            if (folder / file).exists():
                raise PpalError(
                    f"{folder} holds {file} but no ledger, so it is no run of ppal; choose another --work-dir"
                )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = sqlite3.connect(folder / "lock", timeout=0, isolation_level=None)
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")
    except (OSError, sqlite3.Error) as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise PpalError(f"{folder} is in use by another run; wait for it, or choose another folder") from error
        raise PpalError(f"cannot use {folder} as the work folder: {error}") from error
    with closing(lock):
        for scratch in [*folder.glob(f"{SCRATCH_PREFIX}*"), *folder.glob(f"round-*/**/{SCRATCH_PREFIX}*")]:
            with suppress(OSError):  # a folder, which its own writer clears away
                scratch.unlink()  # from a process that was killed while it wrote
        yield


def claim(ledger: Ledger, setup: Mapping[str, Mapping[str, Any]], defaults: Mapping[str, str]) -> None:
    """Record the set-up of a new run, or refuse one that differs from what is recorded, showing how.

    `setup` has the sections `config` (dotted key: value), and `pool` and `evaluation` (image: fingerprint). A
    setting that came with a later release than the run had its value in `defaults`.
    """
    stored = ledger.setup()
    if not stored:
        ledger.record_setup(setup)
        return
    if "config" not in stored:
        raise PpalError(f"{ledger.path.parent} holds a project; choose another --work-dir")
    differences = []
    for section, new in setup.items():
        old = stored[section]
        if section == "config":
            old = {key: value for key, value in defaults.items() if key in new} | old
        changed = sorted(key for key in {*old, *new} if old.get(key) != new.get(key))
        if section == "config":
            differences += [f"{key}: {old.get(key, 'unset')} -> {new.get(key, 'unset')}" for key in changed]
            continue
        for what, names in {
            "added": [name for name in changed if name not in old],
            "removed": [name for name in changed if name not in new],
            "changed (file or labels)": [name for name in changed if name in old and name in new],
        }.items():
            if names:
                differences.insert(0, f"{section} images {what}: {some(names, 3)}")
    if differences:
        shown = differences[:8] + [f"and {len(differences) - 8} more"] * (len(differences) > 8)
        raise PpalError(
            f"{ledger.path.parent} holds a run with another config or data set. Undo the change, or choose another "
            f"--work-dir. Differences: {'; '.join(shown)}"
        )
