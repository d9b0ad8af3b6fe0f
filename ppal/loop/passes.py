"""A pass of the model over images: shared among the ranks, written in shards, and resumed from the last one."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ppal.arrays import in_groups
from ppal.datasets import Images
from ppal.files import write_bytes
from ppal.learners import Learner, Request
from ppal.learners.ranks import Ranks
from ppal.predictions import write_shard
from ppal.progress import Progress

_SHARDS_WANTED = 64  # enough to keep many ranks busy
_MAX_SHARD_IMAGES = 256


def predict_to_shards(
    learner: Learner,
    images: Images,
    requests: Mapping[str, Request],
    folder: Path,
    ranks: Ranks,
    progress: Progress,
    title: str = "",
) -> dict[str, list[Path]]:
    """Write each request's table under `folder`, and return its shards in order.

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
                for key, table in by_key.items():
                    write_shard(paths[key][index], table)
                show(min(len(images), (len(rows) - len(missing) + done * ranks.size) * size))

    if missing:
        ranks.each(work)
    return paths


def predict_growing(
    root: Path,
    learner: Learner,
    images: Images,
    requests: Mapping[str, Request],
    folder: Path,
    ranks: Ranks,
    progress: Progress,
) -> dict[str, list[Path]]:
    """`predict_to_shards` for images under `root` that come, go and change between calls, each predicted only once.

    Each call lists the images that no earlier one had as a further part. The shards of all parts are returned, so they
    may hold images that are no longer asked for, and a changed image twice.
    """
    wanted = sorted((key, sorted(one.columns), one.for_scorer, bool(one.versus)) for key, one in requests.items())
    home = folder / hashlib.sha256(json.dumps(wanted).encode()).hexdigest()[:8]

    def listings() -> list[Path]:
        files = sorted(home.glob("*/images.json"))
        parts = (_listed(file, root) for file in files)
        seen = {name: digest for part in parts for name, digest in zip(part.names, part.digests.tolist(), strict=True)}
        new = [seen.get(name) != digest for name, digest in zip(images.names, images.digests.tolist(), strict=True)]
        if part := images.take(np.flatnonzero(new)):
            files.append(home / f"{len(files):04d}" / "images.json")
            listing = {"names": part.names, "sizes": part.sizes.tolist(), "digests": part.digests.tolist()}
            pairs = zip(part.names, part.paths, strict=True)
            moved = {name: os.path.relpath(path, root) for name, path in pairs if path != f"{root}{os.sep}{name}"}
            write_bytes(files[-1], json.dumps(listing | {"moved": moved}).encode())
        return files

    paths: dict[str, list[Path]] = {key: [] for key in requests}
    for file in ranks.lead(listings):
        shards = predict_to_shards(learner, _listed(file, root), requests, file.parent, ranks, progress, folder.name)
        paths = {key: paths[key] + shards[key] for key in paths}
    return paths


def _listed(file: Path, root: Path) -> Images:
    listing = json.loads(file.read_bytes())
    paths = [f"{root}{os.sep}{listing['moved'].get(name, name)}" for name in listing["names"]]
    return Images(listing["names"], paths, np.array(listing["sizes"], np.int64), np.array(listing["digests"], np.int64))
