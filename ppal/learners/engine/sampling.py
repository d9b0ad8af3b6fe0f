"""Training batches and augmentation that depend on the seed alone: not on ranks, workers or restarts."""

import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from ppal.arrays import Ints
from ppal.errors import PpalError
from ppal.learners.ranks import Ranks


def derive_seed(*parts: int) -> int:
    """One 32-bit seed from several numbers, such as the run's seed and the round."""
    return int(np.random.SeedSequence([len(parts), *parts]).generate_state(1)[0])


def seed_host(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


def share_of_batch(batch_size: int, ranks: Ranks) -> int:
    if batch_size % ranks.size:
        raise PpalError(
            f"train_dataloader.batch_size={batch_size} is the total batch, and {ranks.size} ranks cannot share it "
            f"evenly; use a number of ranks that divides it, or set it to a multiple of {ranks.size}"
        )
    return batch_size // ranks.size


class SeededSampler:
    """Yields this rank's share of each batch, as (index, augmentation seed).

    Whole batches are formed first, of images of one group (such as landscape) where possible. An epoch has at least
    `min_steps` of them and all are full, so it may run on into another shuffle of the images.
    """

    def __init__(self, groups: Ints, batch_size: int, min_steps: int, seed: int, ranks: Ranks) -> None:
        self.share = share_of_batch(batch_size, ranks)
        self._groups, self._seed, self._rank, self._epoch = groups, seed, ranks.index, 0
        self._shape = max(min_steps, -(-len(groups) // batch_size)), batch_size

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return self._shape[0] * self.share

    def __iter__(self) -> Iterator[tuple[int, int]]:
        rng = np.random.default_rng([self._seed, self._epoch])
        total, size = self._shape[0] * self._shape[1], len(self._groups)
        order = np.concatenate([rng.permutation(size) for _ in range(-(-total // size))])[:total]
        batches = rng.permutation(order[np.argsort(self._groups[order], kind="stable")].reshape(self._shape))
        seeds = rng.integers(2**32, size=self._shape)
        mine = slice(self._rank * self.share, (self._rank + 1) * self.share)
        return zip(batches[:, mine].ravel().tolist(), seeds[:, mine].ravel().tolist(), strict=True)


class SeededDataset:
    """Seeds the generators before each item. Attributes pass through, since hooks switch a dataset's pipeline."""

    def __init__(self, dataset: Any) -> None:
        vars(self)["_dataset"] = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, item: tuple[int, int]) -> Any:
        index, seed = item
        seed_host(seed)
        return self._dataset[index]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._dataset, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._dataset, name, value)
