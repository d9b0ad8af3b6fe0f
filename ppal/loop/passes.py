"""A pass of the model over images: shared among the ranks, written in shards, and resumed from the last one."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ppal.arrays import in_groups
from ppal.datasets import Images
from ppal.learners import Learner, Request
from ppal.learners.ranks import Ranks
from ppal.predictions import write_shard
from ppal.progress import Progress

_SHARDS_WANTED = 64  # enough to keep many ranks busy
_MAX_SHARD_IMAGES = 256


def predict_to_shards(
    learner: Learner, images: Images, requests: Mapping[str, Request], folder: Path, ranks: Ranks, progress: Progress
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
        with progress.task(f"predict ({folder.name})", len(images)) as show:
            tables = learner.predict([images.take(rows[index]) for index in mine], requests)
            for done, (index, by_key) in enumerate(zip(mine, tables, strict=True), 1):
                for key, table in by_key.items():
                    write_shard(paths[key][index], table)
                show(min(len(images), (len(rows) - len(missing) + done * ranks.size) * size))

    if missing:
        ranks.each(work)
    return paths
