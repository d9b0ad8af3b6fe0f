"""A pass of the model over images: shared among the ranks, written in shards, and resumed from the last one."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ppal.arrays import Ints, in_groups
from ppal.datasets import Images
from ppal.datasets.decoding import is_damaged
from ppal.errors import PpalError
from ppal.files import write_bytes
from ppal.learners import Learner, Request
from ppal.learners.pretrained.cache import fingerprint
from ppal.learners.ranks import Ranks
from ppal.predictions import write_shard
from ppal.predictions.pools import rows_of
from ppal.predictions.shards import DIGEST_COLUMN, Shards
from ppal.progress import Progress

_SHARDS_WANTED = 64  # enough to keep many ranks busy
_MAX_SHARD_IMAGES = 256
_FINISHED = "finished"


def predict_to_shards(
    learner: Learner,
    images: Images,
    requests: Mapping[str, Request],
    folder: Path,
    ranks: Ranks,
    progress: Progress,
    title: str = "",
    retried: bool = False,
) -> dict[str, list[Path]]:
    """Write each request's table under `folder`, and return its shards in order. Each has its images' digests.

    A damaged image is left out. One that cannot be read for now stops the pass, unless it is `retried` by a later one.

    Shards and their batches are laid out before they are dealt to the ranks. Padding changes a detector's outputs, so
    batches that depended on the number of ranks would change the picks.
    """
    size = min(_MAX_SHARD_IMAGES, len(images) // _SHARDS_WANTED)
    size = max(1, size // learner.batch_size) * learner.batch_size
    rows = in_groups(np.arange(len(images)), size)
    paths = {key: [folder / key / f"{index:06d}.safetensors" for index in range(len(rows))] for key in requests}
    missing = ranks.lead(
        lambda: [i for i in range(len(rows)) if not all(files[i].exists() for files in paths.values())]
    )

    def work() -> None:
        mine = missing[ranks.index :: ranks.size]
        with progress.task(f"predict ({title or folder.name})", len(images)) as show:
            tables = learner.predict([images.take(rows[index]) for index in mine], requests)
            for done, (index, by_key) in enumerate(zip(mine, tables, strict=True), 1):
                part = images.take(rows[index])
                for key, table in by_key.items():
                    found = part.named([*map(str, table.image_ids)])
                    if not retried:
                        _require_damaged(part.take(np.delete(np.arange(len(part)), found)))
                    table.image_columns = table.image_columns | {DIGEST_COLUMN: part.digests[found]}
                    write_shard(paths[key][index], table)
                show(min(len(images), (len(rows) - len(missing) + done * ranks.size) * size))

    if missing:
        ranks.each(work)
    return paths


def _require_damaged(lacking: Images) -> None:
    for row, path in enumerate(lacking.paths):
        if not is_damaged(lacking, row):
            raise PpalError(f"cannot read the image {path}; once it is back as it was, run the same command again")


def predict_growing(
    learner: Learner, images: Images, requests: Mapping[str, Request], folder: Path, ranks: Ranks, progress: Progress
) -> dict[str, list[Path]]:
    """`predict_to_shards` for images that come, go and change between calls, each predicted only once.

    Each call adds a part with the images that the earlier parts lack. The shards of all parts are returned, so they may
    hold images that are no longer asked for, and a changed image twice.
    """
    wanted = sorted((key, sorted(one.columns), one.for_scorer, bool(one.versus)) for key, one in requests.items())
    home, keys = folder / fingerprint(wanted), list(requests)

    def shards(parts: list[Path], key: str) -> list[Path]:
        """Those that every request has. A pass that was killed may have written one for only some."""
        found = (path for part in parts for path in sorted(part.glob(f"{key}/[0-9]*.safetensors")))
        return [path for path in found if all((path.parents[1] / other / path.name).exists() for other in keys)]

    def after(parts: list[Path]) -> tuple[Ints, Path]:
        """The rows that `parts` lack, and the folder of the part for exactly those."""
        rows = np.arange(len(images))
        if stored := Shards(shards(parts, keys[0])):
            at = rows_of(stored, images.names)
            rows = np.flatnonzero((at < 0) | (stored.digests()[at] != images.digests))
        todo = images.take(rows)
        return rows, home / f"{len(parts):04d}-{fingerprint(todo.names, todo.digests)}"

    def plan() -> tuple[Ints, Path]:
        parts = sorted(home.glob("[0-9]*"))
        if parts and not (parts[-1] / _FINISHED).exists() and (resumed := after(parts[:-1]))[1] == parts[-1]:
            return resumed  # in the same batches as an undisturbed pass
        return after(parts)

    rows, part = ranks.lead(plan)
    if len(rows):
        predict_to_shards(learner, images.take(rows), requests, part, ranks, progress, folder.name, retried=True)
        ranks.lead(lambda: write_bytes(part / _FINISHED, b""))
    return ranks.lead(lambda: {key: shards(sorted(home.glob("[0-9]*")), key) for key in keys})
