"""What the steps of a run share.

Every rank runs the loop. What touches the ledger, the oracle or the strategy happens on the first rank alone, through
`ranks.lead`.
"""

import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ppal.datasets import Dataset, Images
from ppal.learners import Learner, Request
from ppal.learners.ranks import Ranks
from ppal.loop.ledger import Ledger
from ppal.loop.passes import predict_to_shards
from ppal.loop.settings import Settings
from ppal.progress import Progress
from ppal.strategies import Strategy


@dataclass(frozen=True)
class Run:
    """`ledger` must hold the initial set. Of the pool's labels there is nothing here."""

    settings: Settings
    pool: Images
    val: Dataset
    learner: Learner
    strategy: Strategy
    ledger: Ledger
    ranks: Ranks
    progress: Progress

    def folder(self, number: int) -> Path:
        return self.ledger.path.parent / f"round-{number}"

    def labelled(self, number: int) -> Dataset:
        """What round `number` trains on."""
        return self.ranks.lead(lambda: self.ledger.labelled(self.pool, self.val.classes, self.val.task, number))

    def unlabelled(self, labelled: Dataset) -> Images:
        return self.pool.take(np.setdiff1d(np.arange(len(self.pool)), self.pool.named(labelled.images.names)))

    def predict(self, images: Images, requests: Mapping[str, Request], folder: Path) -> dict[str, list[Path]]:
        return predict_to_shards(self.learner, images, requests, folder, self.ranks, self.progress)

    def remove_predictions(self, folder: Path) -> None:
        def remove() -> None:
            for found in list(folder.glob("**/predictions")):
                shutil.rmtree(found)

        self.ranks.lead(remove)

    @contextmanager
    def timed(self, number: int, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.ranks.lead(lambda: self.ledger.add_seconds(number, phase, time.perf_counter() - start))
