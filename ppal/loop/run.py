"""What the steps of a run share, whether its oracle is a labelled data set or people.

Every rank runs the loop. What touches the ledger, the oracle or the strategy happens on the first rank alone, through
`ranks.lead`.
"""

import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ppal.datasets import Images
from ppal.learners import Learner, Request
from ppal.learners.pretrained import Embedder
from ppal.learners.ranks import Ranks
from ppal.loop.ledger import Ledger
from ppal.loop.passes import predict_growing, predict_to_shards
from ppal.loop.settings import Settings
from ppal.loop.state import State
from ppal.progress import Progress
from ppal.strategies import Strategy


@dataclass(frozen=True)
class Run:
    """Of the pool's hidden labels there is nothing here.

    Attributes:
        state: what each round trains on and picks from.
        querier: the learner of an open-set strategy's own model, which knows one more class.
        growing: the pool may change between sittings. Its passes are then added to, not redone.
        first_round: the models before it have other classes, so none is compared with or trained on from.
        checkpoint_classes: the classes of the user's checkpoint that the config's `load_from` names, if it is one.
    """

    settings: Settings
    state: Callable[[int], State]
    learner: Learner
    querier: Learner | None
    strategy: Strategy
    ledger: Ledger
    ranks: Ranks
    progress: Progress
    growing: bool = False
    first_round: int = 0
    checkpoint_classes: tuple[str, ...] = ()
    _subfolder: str = ""

    def folder(self, number: int) -> Path:
        return self.ledger.path.parent / f"round-{number}" / self._subfolder

    def for_query(self) -> Run:
        """The run whose models make the queries."""
        if not self.querier:
            return self
        return replace(
            self,
            settings=self.settings.model_copy(update={"checkpoint": None}),
            state=lambda number: self.state(number).with_unknown_class(),
            learner=self.querier,
            _subfolder="query",
        )

    def embedder(self) -> Embedder:
        return Embedder(self.settings, self.settings.cache(self.ledger.path.parent), self.ranks, self.progress)

    def predict(self, images: Images, requests: Mapping[str, Request], folder: Path) -> dict[str, list[Path]]:
        """Each request's shards. They lack the images that cannot be decoded, and in a changing pool may hold more."""
        arguments = self.learner, images, requests, folder, self.ranks, self.progress
        return predict_growing(*arguments) if self.growing else predict_to_shards(*arguments)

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
