"""A frozen model's embeddings, as a source of inputs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ppal.datasets import Images
from ppal.errors import PpalError
from ppal.learners.pretrained.cache import Compute, VectorCache
from ppal.learners.ranks import Ranks
from ppal.progress import Progress


class Embeddings:
    """`embed` computes them, and `recipe` is all else that decides the result."""

    def __init__(self, embed: Compute, recipe: object) -> None:
        self._embed, self._recipe = embed, recipe
        self._by_path: dict[str, Tensor] = {}

    def __call__(self, images: Images, row: int) -> Tensor:
        if images.paths[row] not in self._by_path:
            raise PpalError(f"the image {images.paths[row]} cannot be decoded")
        return self._by_path[images.paths[row]]

    def fill(self, sets: Sequence[Images], folder: Path, ranks: Ranks, progress: Progress) -> None:
        """Load the embeddings of `sets`, computing those that `folder` lacks."""
        cache = VectorCache(folder, self._recipe, "embedding", ranks, progress)
        for images in sets:
            stored = cache.get(images, self._embed)
            vectors = torch.from_numpy(stored.vectors(np.arange(len(stored))))
            self._by_path.update(zip(images.take(stored.rows).paths, vectors, strict=True))
