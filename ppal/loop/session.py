"""What the rounds of an experiment, a project or a single selection share.

Every rank runs the rounds. What touches the ledger, the oracle or the strategy happens on the first rank alone, through
`ranks.lead`.
"""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path

from mmengine.config import Config

from ppal.datasets import Dataset
from ppal.errors import PpalError
from ppal.learners import Predictor, Trainer, addons, registry
from ppal.learners.plugs import Untrained
from ppal.learners.ranks import Ranks
from ppal.loop.checks import check_scoring, require_columns
from ppal.loop.ledger import Ledger
from ppal.loop.settings import Settings
from ppal.loop.state import UNKNOWN_CLASS, State
from ppal.progress import Progress
from ppal.strategies import Strategy


@dataclass(frozen=True)
class Session:
    """Of the pool's hidden labels there is nothing here.

    Attributes:
        state: what each round trains on and picks from.
        querier: the trainer of an open-set strategy's own model, which knows one more class.
        growing: the pool may change between commands, so an image that cannot be read now is left for the next.
        first_round: no model before it may be compared with or trained on from.
        checkpoint_classes: the classes of the user's checkpoint that the config's `load_from` names, if it is one.
    """

    settings: Settings
    strategy: Strategy
    trainer: Trainer
    querier: Trainer | None
    ledger: Ledger
    state: Callable[[int], State]
    growing: bool = False
    first_round: int = 0
    checkpoint_classes: tuple[str, ...] = ()
    _subfolder: str = ""

    @classmethod
    def checked(
        cls,
        config: Config,
        settings: Settings,
        strategy: Strategy,
        sample: Dataset,
        ledger: Ledger,
        state: Callable[[int], State],
        ranks: Ranks,
        progress: Progress,
        saved: Predictor | None = None,
    ) -> Session:
        """Build the models on `sample`, and check them against the strategy. `saved` predictions take their place."""
        plain = {name: arguments for name, arguments in settings.addons.items() if name not in addons.OPEN_SET}
        arguments = settings.model_copy(update={"addons": plain}), sample, ranks, progress
        trainer = Untrained(saved, config, *arguments) if saved else registry.create_trainer(config, *arguments)
        querier = None
        if plain != settings.addons and not saved:
            wider, open_config = replace(sample, classes=(*sample.classes, UNKNOWN_CLASS)), deepcopy(config)
            trainer.set_classes(open_config, wider.classes)
            querier = registry.create_trainer(open_config, settings, wider, ranks, progress)
        require_columns(strategy, (querier or trainer).columns, "this model")
        if isinstance(trainer, Untrained) and (
            settings.addons or any(s.needs.versus for s in strategy.stages.values())
        ):
            raise PpalError(f"{settings.strategy} needs models of its own training, and this one is not trained")
        check_scoring(settings, trainer)
        if settings.checkpoint:
            trainer.load(settings.checkpoint)
        return cls(settings, strategy, trainer, querier, ledger, state)

    @property
    def ranks(self) -> Ranks:
        return self.trainer.ranks

    @property
    def progress(self) -> Progress:
        return self.trainer.progress

    def folder(self, number: int) -> Path:
        return self.ledger.path.parent / f"round-{number}" / self._subfolder

    def for_query(self) -> Session:
        """The session whose models make the queries."""
        if not self.querier:
            return self
        return replace(
            self,
            settings=self.settings.model_copy(update={"checkpoint": None}),
            state=lambda number: self.state(number).with_unknown_class(),
            trainer=self.querier,
            _subfolder="query",
        )

    def remove_predictions(self, number: int) -> None:
        def remove() -> None:
            for found in list(self.folder(number).glob("**/predictions")):
                shutil.rmtree(found)

        if not self.settings.keep_predictions:
            self.ranks.lead(remove)

    @contextmanager
    def timed(self, number: int, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.ranks.lead(lambda: self.ledger.add_seconds(number, phase, time.perf_counter() - start))
