"""The models of each round, trained when they are first asked for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from ppal.datasets import Images
from ppal.datasets.identity import file_digest
from ppal.learners import Predictor, Request, Training
from ppal.learners.engine.configs import flatten
from ppal.learners.engine.sampling import derive_seed
from ppal.learners.plugs import Untrained
from ppal.learners.pretrained.cache import fingerprint
from ppal.learners.protocol import MODEL_FILE, SNAPSHOT_FILE, Checkpoint
from ppal.loop.session import Session
from ppal.loop.settings import FREE_KEYS
from ppal.loop.store import Store
from ppal.predictions import Pool
from ppal.predictions.pools import Mapped
from ppal.strategies import Needs


@dataclass(frozen=True)
class Model:
    """A model's file, and the folder of its predictions."""

    session: Session
    path: Path
    predictions: Path

    @cached_property
    def predictor(self) -> Predictor:
        loaded = []
        self.session.ranks.each(lambda: loaded.append(self.session.trainer.load(self.path)))
        return loaded[0]

    def fingerprint(self) -> str:
        """Of all that decides its predictions: the weights, the classes and the config."""
        trainer, settings = self.session.trainer, self.session.settings
        config = flatten({**trainer.config, "al": None, "load_from": None})
        config = {key: value for key, value in config.items() if not FREE_KEYS.match(key)}
        weights = None if isinstance(trainer, Untrained) else file_digest(self.path.expanduser())
        return fingerprint(weights, trainer.classes, config, settings.precision, settings.seed)

    def predict(self, images: Images, requests: Mapping[str, Request], purpose: str) -> dict[str, Callable[[], Pool]]:
        """For each request, what opens its table. That lacks undecodable images, and may hold others than `images`."""
        if saved := self.predictor.saved():
            return {
                key: partial(Mapped, saved, one.narrow) if one.scoring else lambda: saved
                for key, one in requests.items()
            }
        session = self.session
        model = session.ranks.lead(self.fingerprint)
        store = Store(self.predictions / purpose, model, requests, session.ranks, session.progress)
        store.fill(self.predictor, images, retried=session.growing)
        return {key: partial(store.open, key, images) for key in requests}


@dataclass(frozen=True)
class Models:
    session: Session

    def get(self, number: int, member: int = 0) -> Model:
        """A round's model. Member 0 is the one that is evaluated; the others make up a committee."""
        session, settings = self.session, self.session.settings
        folder = session.folder(number) / (f"member-{member}" if member else "")
        model = Model(session, folder / MODEL_FILE, folder / "predictions")
        if number == member == 0 and settings.checkpoint:
            return replace(model, path=settings.checkpoint)
        if not (isinstance(session.trainer, Untrained) or session.ranks.lead(model.path.exists)):
            start = self.get(number - 1, member).path if number > session.first_round and settings.warm_start else None
            state, seed = session.state(number), derive_seed(settings.seed, number, member)
            labelled = state.labelled
            if member:  # a bootstrap sample: from the same pretrained weights, a seed alone would change too little
                labelled = labelled.take(np.random.default_rng(seed).integers(len(labelled), size=len(labelled)))
            else:
                boxes = f" and {len(labelled.labels):,} boxes" if labelled.task == "detection" else ""
                session.progress.note(f"Round {number}: training on {len(labelled):,} images{boxes}")
            snapshot = any(stage.needs.versus == "snapshot" for stage in session.strategy.stages.values())
            keeps = self._checkpoint(member, labelled.classes)
            with session.timed(number, "train"):
                session.trainer.fit(Training(labelled, state.unlabelled, folder, seed, start, snapshot, keeps))
        return model

    def _checkpoint(self, member: int, classes: tuple[str, ...]) -> Checkpoint | None:
        """The user's model from which this member descends, if any."""
        session = self.session
        if session.checkpoint_classes:
            return Checkpoint(session.checkpoint_classes)
        if session.settings.checkpoint and session.settings.warm_start and not member:
            return Checkpoint(classes, session.settings.checkpoint)
        return None

    def rivals(self, number: int, needs: Needs) -> list[Model]:
        """The models that this round's is compared with."""
        session, folder = self.session, self.session.folder(number)
        if needs.versus == "committee":
            return [self.get(number, member) for member in range(1, needs.members)]
        if needs.versus == "previous" and number > session.first_round:
            return [replace(self.get(number - 1), predictions=folder / "predictions/previous")]
        if needs.versus == "snapshot" and (number or not session.settings.checkpoint):
            return [Model(session, folder / SNAPSHOT_FILE, folder / "predictions/snapshot")]
        return []
