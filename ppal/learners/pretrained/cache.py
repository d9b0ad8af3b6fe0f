"""A vector for each image, kept on disk. Files are only ever added, so runs can share a folder."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ppal.arrays import Array, Floats, Ints, in_groups, spans
from ppal.datasets import Images, released
from ppal.errors import PpalError, explained
from ppal.files import write_bytes
from ppal.learners.ranks import Ranks
from ppal.predictions import Predictions
from ppal.progress import Progress

FORMAT_VERSION = 2  # version 1 has other keys, and its vectors are taken over as they are asked for
_FILE_IMAGES = 1024
_SHARD_IMAGES = 8192

Compute = Callable[[Images], tuple[Ints, Floats]]
"""From images to the rows that have a vector, and those vectors."""


def fingerprint(*parts: Any) -> str:
    """A file name for values that JSON can hold, and arrays."""
    text = json.dumps([part for part in parts if not isinstance(part, np.ndarray)], sort_keys=True, default=str)
    arrays = b"".join(part.tobytes() for part in parts if isinstance(part, np.ndarray))
    return hashlib.sha256(text.encode() + arrays).hexdigest()[:24]


@contextmanager
def sole_use(folder: Path, ranks: Ranks) -> Iterator[None]:
    """Wait until no other run works in `folder`. A killed process gives up its hold."""

    def hold() -> None:
        with explained(f"cannot write to {folder}"):
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(folder / ".lock"))

    with ExitStack() as stack:
        ranks.lead(hold)
        yield


@dataclass(frozen=True)
class Stored:
    """A pool of the images that the cache holds. It knows where each vector lies, and reads it when asked."""

    image_ids: list[str | int]
    rows: Ints  # among the images that were asked for
    column: str
    paths: list[Path]
    files: Ints
    places: Ints

    def __len__(self) -> int:
        return len(self.image_ids)

    def vectors(self, rows: Ints) -> Floats:
        """(len(rows), D) in float32."""
        width = _open(self.paths[0]).get_slice("vectors").get_shape()[1] if self.paths else 0
        vectors, files = np.empty((len(rows), width), np.float32), self.files[rows]
        order = np.argsort(files, kind="stable")
        for path, span in zip(self.paths, spans(np.bincount(files)), strict=False):
            if len(at := order[span]):
                vectors[at] = _open(path).get_tensor("vectors")[self.places[rows[at]]]
        return vectors

    def take(self, rows: Ints) -> Predictions:
        ids, columns = [self.image_ids[row] for row in rows.tolist()], {self.column: self.vectors(rows)}
        return Predictions(ids, np.zeros(len(ids), np.int64), [], [], num_classes=1, image_columns=columns)

    def shards(self) -> Iterator[Predictions]:
        return map(self.take, in_groups(np.arange(len(self)), _SHARD_IMAGES))


class VectorCache:
    """The vectors of one `recipe`: all that decides them beside the image. Each recipe has a folder of its own."""

    def __init__(self, root: Path, recipe: object, column: str, ranks: Ranks, progress: Progress) -> None:
        self._folder = root.expanduser() / fingerprint(recipe)
        self._column, self._ranks, self._progress = column, ranks, progress

    def get(self, images: Images, compute: Compute, description: str = "embed") -> Stored:
        """All ranks call this, and share out the images that the cache lacks. Any that get no vector are left out."""
        keys = images.digests
        if len(self._missing(keys)):
            with sole_use(self._folder, self._ranks):
                self._ranks.lead(lambda: self._take_over(images))
                parts = in_groups(missing := self._missing(keys), _FILE_IMAGES)  # another run may have added some

                def work() -> None:
                    with self._progress.task(description, len(missing)) as show:
                        for done, part in enumerate(parts[self._ranks.index :: self._ranks.size], 1):
                            kept, vectors = compute(images.take(part))
                            self._add(keys[part[kept]], vectors)
                            show(min(len(missing), done * self._ranks.size * _FILE_IMAGES))

                if len(missing):
                    self._ranks.each(work)
        names, rows, files, places = self._ranks.lead(lambda: self._find(keys))
        ids: list[str | int] = [images.names[row] for row in rows.tolist()]
        return Stored(ids, rows, self._column, [self._folder / name for name in names], files, places)

    def _take_over(self, images: Images) -> None:
        """Store under their digests the vectors that files of version 1 hold for `images`."""
        if any(_open(path).metadata()["version"] == "1" for path in self._folder.glob("[0-9a-f]*.safetensors")):
            images = images.take(np.delete(np.arange(len(images)), self._find(images.digests)[1]))
            names, rows, files, places = self._find(released.vector_keys(images))
            old = Stored([], rows, self._column, [self._folder / name for name in names], files, places)
            for part in in_groups(np.arange(len(rows)), _FILE_IMAGES):
                self._add(images.digests[rows[part]], old.vectors(part))

    def _add(self, keys: Array, vectors: Floats) -> None:
        if not np.isfinite(vectors).all():
            raise PpalError(f"the model gives NaN or infinity in the column {self._column!r}")
        if len(keys):
            content = save({"keys": keys, "vectors": np.ascontiguousarray(vectors)}, {"version": str(FORMAT_VERSION)})
            write_bytes(self._folder / f"{fingerprint(keys)}.safetensors", content)

    def _missing(self, keys: Array) -> Ints:
        return self._ranks.lead(lambda: np.delete(np.arange(len(keys)), self._find(keys)[1]))

    def _find(self, keys: Array) -> tuple[list[str], Ints, Ints, Ints]:
        """The files' names; the rows of `keys` that they hold; and for each of those, its file and its place there."""
        paths = sorted(self._folder.glob("[0-9a-f]*.safetensors"))
        held = [_open(path).get_tensor("keys") for path in paths]
        ends = np.cumsum([0, *map(len, held)])
        known, first = np.unique(np.concatenate([keys[:0], *held]), return_index=True)
        at = np.searchsorted(known, keys)
        rows = np.flatnonzero(at < len(known))
        rows = rows[known[at[rows]] == keys[rows]]
        files = np.searchsorted(ends, first[at[rows]], side="right") - 1
        return [path.name for path in paths], rows, files, first[at[rows]] - ends[files]


def _open(path: Path) -> Any:
    try:
        file = safe_open(path, "np")
        version = int((file.metadata() or {})["version"])
    except (SafetensorError, KeyError) as error:
        raise PpalError(f"{path} is damaged; delete it to have its vectors computed again") from error
    if version > FORMAT_VERSION:
        raise PpalError(f"{path} has cache format {version}; upgrade ppal to read it")
    return file
