"""A frozen model's embeddings, computed once and kept on disk."""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ppal.arrays import in_groups
from ppal.datasets import Images
from ppal.learners.ranks import Ranks
from ppal.predictions import Predictions, Shards, write_shard
from ppal.progress import Progress

_SHARD_IMAGES = 1024


class Embeddings:
    """A source of inputs. `embed` maps images to (N, D), and `recipe` is all else that decides the result."""

    def __init__(self, embed: Callable[[Images], Tensor], recipe: object) -> None:
        self._embed, self._recipe = embed, recipe
        self._by_path: dict[str, Tensor] = {}

    def __call__(self, images: Images, row: int) -> Tensor:
        return self._by_path[images.paths[row]]

    def fill(self, sets: Sequence[Images], folder: Path, ranks: Ranks, progress: Progress) -> None:
        """Load the embeddings of `sets`, computing those that `folder` lacks.

        A file is named by a hash of its images and the recipe, so runs can share a folder, and none reads stale values.
        """
        parts = [images.take(rows) for images in sets for rows in in_groups(np.arange(len(images)), _SHARD_IMAGES)]
        keys = (json.dumps([self._recipe, part.names, part.digests.tolist()]) for part in parts)
        paths = [folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.safetensors" for key in keys]
        missing = ranks.lead(lambda: [index for index, path in enumerate(paths) if not path.exists()])

        def compute() -> None:
            with progress.task("embed", len(missing)) as show:
                for done, index in enumerate(missing[ranks.index :: ranks.size], 1):
                    columns, blank = {"embedding": self._embed(parts[index])}, np.zeros(len(parts[index]), int)
                    table = Predictions(parts[index].names, blank, [], [], num_classes=1, image_columns=columns)
                    write_shard(paths[index], table)
                    show(min(len(missing), done * ranks.size))

        if missing:
            ranks.each(compute)
        for part, table in zip(parts, Shards(paths).shards(), strict=True):
            self._by_path.update(zip(part.paths, torch.tensor(table["embedding"]), strict=True))
