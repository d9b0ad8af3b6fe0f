"""The store of predictions, keyed by the model's fingerprint, the request and each image's digest.

A pass is shared among the ranks, written in shards, and resumed from the last one. It covers only the images that no
earlier pass of that model and request has, so an image that is new, changed, moved or back needs no special case.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ppal.arrays import Ints, in_groups
from ppal.datasets import Images
from ppal.datasets.decoding import is_damaged
from ppal.errors import PpalError
from ppal.learners import Predictor, Request
from ppal.learners.pretrained.cache import fingerprint
from ppal.learners.ranks import Ranks
from ppal.predictions import Shards, write_shard
from ppal.predictions.shards import DIGEST_COLUMN
from ppal.progress import Progress

_SHARDS_WANTED = 64  # enough to keep many ranks busy
_MAX_SHARD_IMAGES = 256


class Store:
    """A shard is `folder/REQUEST/KEY-PASS-INDEX.safetensors`. A pass is named by its number and its images."""

    def __init__(
        self, folder: Path, model: str, requests: Mapping[str, Request], ranks: Ranks, progress: Progress
    ) -> None:
        self._folder, self._requests, self._ranks, self._progress = folder, requests, ranks, progress
        self._key = fingerprint(model, {name: request.fingerprint() for name, request in requests.items()})[:12]

    def fill(self, predictor: Predictor, images: Images, retried: bool = False) -> None:
        """Predict those of `images` that the store lacks. All ranks call this.

        A damaged image is left out. One that cannot be read for now stops the pass, unless it is `retried` later.
        """
        for resuming in (True, False):
            rows, name = self._ranks.lead(lambda: self._plan(images, resuming))  # noqa: B023
            if len(rows):
                self._pass(predictor, images.take(rows), name, retried)
            elif not name:
                return

    def open(self, request: str, images: Images) -> Shards:
        """All that is stored, with each row of one of `images` under that image's name."""
        shards = Shards([self._folder / request / name for name in self._files()])
        names = [f"/{row}" for row in range(len(shards))]  # no image has such a name
        for name, row in zip(images.names, _rows(shards, images).tolist(), strict=True):
            if row >= 0:
                names[row] = name
        shards.rename(names)
        return shards

    def _files(self) -> list[str]:
        """Those that every request has. A pass that was killed may have written a shard for only some."""
        listed = ({path.name for path in (self._folder / one).glob(f"{self._key}-*")} for one in self._requests)
        return sorted(set.intersection(*listed))

    def _plan(self, images: Images, resuming: bool) -> tuple[Ints, str]:
        """The rows to predict and the name of their pass, which is empty if the store lacks none.

        The last pass is resumed as it was laid out, if it was for just these images, since its batches must not change.
        """

        def after(passes: list[str]) -> tuple[Ints, str]:
            earlier = tuple(f"{self._key}-{name}" for name in passes)
            stored = Shards([self._folder / min(self._requests) / file for file in files if file.startswith(earlier)])
            rows = np.flatnonzero(_rows(stored, images) < 0)
            return rows, f"{len(passes):04d}{fingerprint(images.digests[rows])[:8]}" if len(rows) else ""

        files = self._files()
        passes = sorted({file.split("-")[1] for file in files})
        rows, name = after(passes)
        if resuming and name:
            last = after(passes[:-1]) if passes else None
            return last if last and last[1] == passes[-1] else (rows[:0], name)
        return rows, name

    def _pass(self, predictor: Predictor, images: Images, name: str, retried: bool) -> None:
        """Shards and their batches are laid out before they are dealt to the ranks.

        Padding changes a detector's outputs, so batches that depended on the number of ranks would change the picks.
        """
        size = min(_MAX_SHARD_IMAGES, len(images) // _SHARDS_WANTED)
        size = max(1, size // predictor.batch_size) * predictor.batch_size
        groups = in_groups(np.arange(len(images)), size)
        files = {f"{self._key}-{name}-{index:06d}.safetensors": rows for index, rows in enumerate(groups)}
        missing = self._ranks.lead(lambda: sorted(files.keys() - set(self._files())))

        def work() -> None:
            mine = missing[self._ranks.index :: self._ranks.size]
            parts = [images.take(files[file]) for file in mine]
            with self._progress.task(f"predict ({self._folder.name})", len(images)) as show:
                tables = predictor.tables(parts, self._requests)
                for done, (file, part, by_request) in enumerate(zip(mine, parts, tables, strict=True), 1):
                    for request, table in by_request.items():
                        found = part.named([*map(str, table.image_ids)])
                        if not retried:
                            _require_damaged(part.take(np.delete(np.arange(len(part)), found)))
                        table.image_columns = table.image_columns | {DIGEST_COLUMN: part.digests[found]}
                        write_shard(self._folder / request / file, table)
                    show(min(len(images), (len(files) - len(missing) + done * self._ranks.size) * size))

        if missing:
            self._ranks.each(work)


def _rows(stored: Shards, images: Images) -> Ints:
    """Each image's row, or -1. Copies of one image have a row each."""
    if not len(stored):
        return np.full(len(images), -1)
    held, wanted = _numbered(stored.digests()), _numbered(images.digests)
    order = np.argsort(held)
    rows = order[np.searchsorted(held, wanted, sorter=order).clip(max=len(held) - 1)]
    return np.where(held[rows] == wanted, rows, -1)


def _numbered(digests: Ints) -> Ints:
    """Each digest plus the number of equal ones before it."""
    order = np.argsort(digests, kind="stable")
    earlier = np.empty(len(digests), np.int64)
    earlier[order] = np.arange(len(digests)) - np.searchsorted(digests[order], digests[order])
    return digests + earlier


def _require_damaged(lacking: Images) -> None:
    for row, path in enumerate(lacking.paths):
        if not is_damaged(lacking, row):
            raise PpalError(f"cannot read the image {path}; once it is back as it was, run the same command again")
