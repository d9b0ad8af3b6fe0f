"""Predictions on disk: one safetensors file a shard."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ppal.arrays import Ints, starts
from ppal.errors import PpalError
from ppal.files import write_bytes
from ppal.predictions.table import Predictions

FORMAT_VERSION = 1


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
    """A pool whose shards are files, read one at a time."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = list(paths)
        ids = [_open(path)[1]["image_ids"] for path in self._paths]
        self._sizes = np.array([len(shard) for shard in ids], np.int64)
        self.image_ids: list[str | int] = [image_id for shard in ids for image_id in shard]

    def __len__(self) -> int:
        return len(self.image_ids)

    def shards(self) -> Iterator[Predictions]:
        return map(_read, self._paths)

    def whole(self) -> Predictions:
        return Predictions.concat(list(self.shards()))

    def take(self, rows: Ints) -> Predictions:
        """The images at `rows`, in that order. Only the shards that hold them are read."""
        order = np.argsort(rows)
        first = starts(self._sizes)
        groups = np.split(rows[order], np.searchsorted(rows[order], first[1:]))
        parts = [_read(self._paths[i]).take(group - first[i]) for i, group in enumerate(groups) if len(group)]
        return Predictions.concat(parts or [_read(self._paths[0]).take(rows)]).take(np.argsort(order))


def _open(path: Path) -> tuple[safe_open, dict]:
    try:
        file = safe_open(path, "np")
        header = json.loads((file.metadata() or {})["ppal"])
    except (SafetensorError, KeyError) as error:
        raise PpalError(f"{path} is damaged or is no ppal shard; delete it to have it predicted again") from error
    if header["version"] > FORMAT_VERSION:
        raise PpalError(f"{path} has shard format {header['version']}; upgrade ppal to read it")
    return file, header


def _read(path: Path) -> Predictions:
    file, header = _open(path)
    names = file.keys()
    per_image, per_instance = (
        {name.removeprefix(prefix): file.get_tensor(name) for name in names if name.startswith(prefix)}
        for prefix in ("image/", "instance/")
    )
    return Predictions(
        header["image_ids"],
        file.get_tensor("counts"),
        per_instance.pop("labels"),
        per_instance.pop("scores"),
        per_instance.pop("probs", None),
        per_instance.pop("boxes", None),
        per_instance.pop("features", None),
        num_classes=header["num_classes"],
        probs_kind=header["probs_kind"],
        image_columns=per_image,
        instance_columns=per_instance,
    )
