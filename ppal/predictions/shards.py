"""Predictions on disk: one safetensors file a shard."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Protocol

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ppal.arrays import Array, Ints, ranges, spans, starts
from ppal.errors import PpalError
from ppal.files import write_bytes
from ppal.predictions.checks import checked, checked_column
from ppal.predictions.table import Predictions, ProbsKind

FORMAT_VERSION = 1
DIGEST_COLUMN = "digest"  # of the file that was predicted on; ppal's own passes write it
_KINDS = ("image", "instance")
_WORTH_SLICING = 50_000  # a column of fewer values is quicker to read whole


class Pool(Protocol):
    """Predictions that may not fit in memory. `Predictions` and `Shards` are both pools."""

    def __len__(self) -> int: ...

    @property
    def image_ids(self) -> list[str | int]: ...

    def shards(self) -> Iterator[Predictions]: ...

    def take(self, rows: Ints) -> Predictions: ...


def write_shard(path: Path, table: Predictions) -> None:
    tensors = {"counts": table.counts}
    tensors |= {f"image/{name}": column for name, column in table.image_columns.items()}
    tensors |= {f"instance/{name}": column for name, column in table.instance_columns.items()}
    header = {
        "version": FORMAT_VERSION,
        "image_ids": table.image_ids,
        "num_classes": table.num_classes,
        "probs_kind": table.probs_kind,
    }
    contiguous = {name: np.ascontiguousarray(column) for name, column in tensors.items()}
    write_bytes(path, save(contiguous, {"ppal": json.dumps(header, default=int)}))


class Shards:
    """A pool whose shards are files. Only the columns and rows that are asked for are read.

    Files that hold no images are passed over, and an id may be in several files.
    """

    def __init__(self, paths: Sequence[Path]) -> None:
        shards = [_Shard.at(path) for path in paths]
        self._shards = [shard for shard in shards if shard.image_ids] or shards[:1]
        self._sizes = np.array([len(shard.image_ids) for shard in self._shards], np.int64)
        self.image_ids: list[str | int] = list(chain.from_iterable(shard.image_ids for shard in self._shards))

    def __len__(self) -> int:
        return len(self.image_ids)

    def shards(self) -> Iterator[Predictions]:
        return map(_Stored, self._shards)

    def __contains__(self, column: str) -> bool:
        return all(column in shard for shard in self.shards())

    def digests(self) -> Ints:
        return np.concatenate([shard[DIGEST_COLUMN] for shard in self.shards()])

    def rename(self, image_ids: Sequence[str | int]) -> None:
        """Give the rows other ids. The files stay as they are."""
        self.image_ids = list(image_ids)
        parts = zip(self._shards, spans(self._sizes), strict=True)
        self._shards = [replace(shard, image_ids=self.image_ids[span]) for shard, span in parts]

    def whole(self) -> Predictions:
        return self.take(np.arange(len(self)))

    def take(self, rows: Ints) -> Predictions:
        """The images at `rows`, in that order."""
        order = np.argsort(rows)
        first = starts(self._sizes)
        groups = np.split(rows[order], np.searchsorted(rows[order], first[1:]))
        parts = [_Stored(self._shards[i]).take(group - first[i]) for i, group in enumerate(groups) if len(group)]
        joined = Predictions.concat(parts or [_Stored(self._shards[0]).take(rows)])
        del parts  # a third copy
        return joined.take(np.argsort(order))


@dataclass(frozen=True)
class _Shard:
    """A file's header."""

    path: Path
    image_ids: list[str | int]
    num_classes: int
    probs_kind: ProbsKind

    @classmethod
    def at(cls, path: Path) -> _Shard:
        with _open(path) as file:
            text = (file.metadata() or {}).get("ppal")
        if text is None:
            raise _damaged(path)
        header = json.loads(text)
        if header["version"] > FORMAT_VERSION:
            raise PpalError(f"{path} has shard format {header['version']}; upgrade ppal to read it")
        return cls(path, header["image_ids"], header["num_classes"], header["probs_kind"])


class _Stored(Predictions):
    """A shard's table. Each column is read and checked when it is first used."""

    def __init__(self, shard: _Shard) -> None:
        self._shard, self._file = shard, _open(shard.path)
        self.image_ids, self.num_classes, self.probs_kind = shard.image_ids, shard.num_classes, shard.probs_kind
        keys = self._file.keys()
        self._keys = {key.partition("/")[2]: key for key in keys if "/" in key}
        self._read: dict[str, Array] = {}
        self.counts = checked("counts", self._file.get_tensor("counts"), np.int64, (len(self),), (0, 2**31))
        self._total = int(self.counts.sum())

    def __reduce__(self) -> tuple:
        return _Stored, (self._shard,)  # an open file can be neither copied nor pickled

    def __contains__(self, name: str) -> bool:
        return name in self._keys

    def __getitem__(self, name: str) -> Array:
        if name not in self:
            return super().__getitem__(name)
        if name not in self._read:
            self._read[name] = self._checked(name, self._file.get_tensor(self._keys[name]), len(self), self._total)
        return self._read[name]

    @cached_property
    def image_columns(self) -> dict[str, Array]:  # type: ignore[override]
        return {name: self[name] for name in self._names("image")}

    @cached_property
    def instance_columns(self) -> dict[str, Array]:  # type: ignore[override]
        return {name: self[name] for name in self._names("instance")}

    def only(self, names: Collection[str]) -> Predictions:
        kept = {"labels", "scores", *names}
        per_image, per_instance = ({n: self[n] for n in self._names(kind) if n in kept} for kind in _KINDS)
        return self._with(self.image_ids, self.counts, per_image, per_instance)

    def take(self, rows: Ints) -> Predictions:
        if not 0 < len(rows) < len(self) / 4:
            return self.only(self._keys).take(rows)
        rows = np.arange(len(self))[rows]
        counts, total = self.counts[rows], int(self.counts[rows].sum())

        def read(name: str, firsts: Ints, lengths: Ints) -> Array:
            column = self._file.get_slice(self._keys[name])
            if np.prod(column.get_shape()) < _WORTH_SLICING:
                return self[name].take(ranges(firsts, lengths), axis=0)
            parts = [column[a : a + n] for a, n in zip(firsts.tolist(), lengths.tolist(), strict=True) if n]
            return self._checked(name, np.concatenate(parts or [column[:1][:0]]), len(rows), total)

        per_image = {name: read(name, rows, np.ones_like(rows)) for name in self._names("image")}
        per_instance = {name: read(name, starts(self.counts)[rows], counts) for name in self._names("instance")}
        return self._with([self.image_ids[row] for row in rows.tolist()], counts, per_image, per_instance)

    def _names(self, kind: str) -> list[str]:
        return [name for name, key in self._keys.items() if key.startswith(kind)]

    def _checked(self, name: str, values: Array, images: int, instances: int) -> Array:
        if self._keys[name].startswith("image"):
            return checked(name, values, None, (images,))
        return checked_column(name, values, instances, self.num_classes)


def _open(path: Path) -> safe_open:
    try:
        return safe_open(path, "np")
    except SafetensorError as error:
        raise _damaged(path) from error


def _damaged(path: Path) -> PpalError:
    return PpalError(f"{path} is damaged or is no ppal shard; delete it to have it predicted again")
