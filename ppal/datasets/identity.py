"""An image's identity: a digest of its file's whole content. A path is only where it lies today."""

import hashlib
import os
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ppal.arrays import Array, Ints, in_groups
from ppal.datasets.images import BadImage, read_whole
from ppal.errors import PpalError
from ppal.files import write_bytes
from ppal.progress import Progress
from ppal.threads import ahead

MEMO_VERSION = 1
WORTH_REMEMBERING = 500  # files; fewer are read again in a moment
_FILES_A_JOB = 64
_SAVE_SECONDS = 60
_SETTLED_NS = 20_000_000  # a file system's clock may not tell a write from another that comes this soon after it


def digest_of(content: bytes | memoryview) -> int:
    return _shortened(hashlib.sha256(content).digest())


def file_digest(path: str | Path) -> int:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123  (a hot path)
        return _shortened(hashlib.file_digest(file, "sha256").digest())


def _shortened(digest: bytes) -> int:
    """64 bits with a sign, as SQLite and NumPy hold them."""
    return int.from_bytes(digest[:8], signed=True)


def user_memo(kind: str, paths: Sequence[str], folder: str = "") -> Path | None:
    """Where to remember something of a data set's files. Its own folder may be read-only, and is the user's."""
    if len(paths) < WORTH_REMEMBERING:
        return None
    name = hashlib.sha256(os.fsencode(folder or f"{min(paths)}\0{max(paths)}")).hexdigest()[:24]
    return user_cache_path("ppal") / f"{kind}-{name}.safetensors"


class Memo:
    """Rows of numbers by 64-bit keys, kept in a file. It only saves time, so one that cannot be used is passed over."""

    def __init__(self, path: Path | None, like: Array) -> None:
        self._path, self.rows = path, like[:0]
        self.keys: Ints = np.zeros(0, np.int64)
        if path:
            with suppress(OSError, SafetensorError), safe_open(path, "np") as file:
                if (file.metadata() or {}).get("version") == str(MEMO_VERSION):
                    self.keys, self.rows = file.get_tensor("keys"), file.get_tensor("rows")

    def fill(self, keys: Ints, rows: Array) -> Ints:
        """Set the `rows` of the keys that are known, and return the places of the others."""
        if not len(self.keys):
            return np.arange(len(keys))
        at = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        known = self.keys[at] == keys
        rows[known] = self.rows[at[known]]
        return np.flatnonzero(~known)

    def save(self, keys: Ints, rows: Array) -> None:
        """Hold these rows and no others. The key 0 marks a row that is not to be kept."""
        kept = np.flatnonzero(keys)
        kept = kept[np.argsort(keys[kept])]
        if self._path and not (np.array_equal(keys[kept], self.keys) and np.array_equal(rows[kept], self.rows)):
            self.keys, self.rows = keys[kept], rows[kept]
            with suppress(PpalError):
                write_bytes(self._path, save({"keys": self.keys, "rows": self.rows}, {"version": str(MEMO_VERSION)}))


@dataclass(frozen=True)
class Identified:
    """N files. The row of one that has a fault is all zeros."""

    table: Ints  # (N, 5), whose columns are the properties below
    faults: dict[int, BadImage]
    keys: Ints
    memo: Memo

    @property
    def sizes(self) -> Ints:
        return self.table[:, :2]

    @property
    def bits(self) -> Ints:
        return self.table[:, 2]

    @property
    def digests(self) -> Ints:
        return self.table[:, 3]

    @property
    def new(self) -> Ints:
        """1 for content that has appeared since `settle` was last called."""
        return self.table[:, 4]

    def settle(self, elsewhere: Path | None = None) -> None:
        """Count none of this content as new from now on, in the memo that it came with or in one `elsewhere`."""
        if self.new.any() or elsewhere:
            self.new[:] = 0
            (Memo(elsewhere, self.table) if elsewhere else self.memo).save(self.keys, self.table)


def identify(paths: Sequence[str], memo_file: Path | None, progress: Progress, prefix: int = 0) -> Identified:
    """Check and digest image files. One that `memo_file` knows, and that nothing has touched since, is not opened.

    The first `prefix` characters of each path are its folder's, which may move.
    """
    table, faults = np.zeros((len(paths), 5), np.int64), {}
    memo = Memo(memo_file, table)
    keys = np.fromiter(_stamps(paths, prefix), np.int64, len(paths))
    unknown, before = memo.fill(keys, table), memo.rows[memo.rows[:, 4] == 0, 3]

    def read(rows: Ints) -> int:
        for row in rows.tolist():
            try:
                header, content = read_whole(paths[row])
                table[row, :4] = *header[:3], digest_of(content)
            except BadImage as error:
                faults[row] = error
        return len(rows)

    def remember(done: int) -> None:
        table[unknown[:done], 4] = ~np.isin(table[unknown[:done], 3], before) & (table[unknown[:done], 0] > 0)
        kept = np.where(table[:, 0] > 0, keys, 0)
        kept[unknown[done:]] = 0
        memo.save(kept, table)

    done, saved = 0, time.monotonic()
    with (progress if len(unknown) >= WORTH_REMEMBERING else Progress()).task("read images", len(unknown)) as show:
        for count in ahead(read, in_groups(unknown, _FILES_A_JOB), 32):
            show(done := done + count)
            if time.monotonic() - saved > _SAVE_SECONDS:  # a first scan that is killed goes on from here
                remember(done)
                saved = time.monotonic()
    if len(unknown) or len(keys) != len(memo.keys):
        remember(done)
    keys[list(faults)] = 0
    return Identified(table, dict(sorted(faults.items())), keys, memo)


def _stamps(paths: Sequence[str], prefix: int) -> Iterator[int]:
    """For each file, a number that any write, swap or renaming changes; or 0 if none can be trusted.

    Length and modification time are not enough: archives and `cp -p` give many files the same ones.
    """
    recent = time.time_ns() - _SETTLED_NS
    for path in paths:
        try:
            one = os.stat(path)  # noqa: PTH116  (a hot path)
        except OSError, ValueError:
            yield 0
            continue
        name = zlib.crc32(path[prefix:].encode(errors="surrogatepass"))
        stamp = hash((name, one.st_size, one.st_mtime_ns, one.st_ctime_ns, one.st_ino))
        yield 0 if one.st_ctime_ns > recent and one.st_ctime_ns < time.time_ns() + _SETTLED_NS else stamp
