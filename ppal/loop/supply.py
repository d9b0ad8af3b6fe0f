"""Supplying what a strategy says that it needs, from whatever model there is."""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ppal.arrays import Floats
from ppal.datasets import Images
from ppal.errors import some
from ppal.learners import Request, metrics
from ppal.learners.pretrained import Embedder
from ppal.learners.ranks import Ranks
from ppal.loop.crops import add_crops
from ppal.loop.models import Model, Models
from ppal.loop.queries import Query, as_predictions
from ppal.loop.session import Session
from ppal.loop.state import State
from ppal.predictions import Compared, Pool, Predictions
from ppal.predictions.pools import aligned, extended, in_step, on_images, rows_of, with_pretrained
from ppal.strategies import Context, Needs

type Table = Callable[[], Pool]
"""What opens a table. All ranks predict, and only the first reads."""

_VECTORS = {"features", "embedding"}


def supply(session: Session, number: int) -> Callable[[], Query]:
    """Run the passes that round `number`'s query needs, and no others. The first rank calls what this returns."""
    state, needs = session.state(number), {role: stage.needs for role, stage in session.strategy.stages.items()}
    columns = {role: _model_columns(need, session.trainer.columns) for role, need in needs.items()}
    wants_difficulty = any(need.difficulty for need in needs.values())
    predicts = any(columns.values()) or wants_difficulty or session.settings.predictions
    model = Models(session).get(number) if predicts else None
    tables = _Tables(session, number, state, _candidates(session, number, state, model), state.covered())
    rivals = {role: Models(session).rivals(number, need) for role, need in needs.items()}
    with session.timed(number, "predict"):
        if any("pretrained" in need.columns for need in needs.values()):
            tables.pretrained = _embedder(session, session.ranks).images(Images.concat([tables.images, tables.covered]))
        if model:
            tables.predict(model, rivals, columns)
            tables.difficulty = model.predictor.difficulty
            tables.measures_difficulty = wants_difficulty and tables.difficulty is None
            wanted = {column for role, need in needs.items() if need.labelled for column in columns[role]}
            wanted |= session.trainer.truth_columns if tables.measures_difficulty else set()
            if wanted and len(tables.covered):
                tables.on_covered = model.predict(tables.covered, {"all": Request(wanted)}, "labelled")["all"]
    return tables.query


@dataclass
class _Tables:
    session: Session
    number: int
    state: State
    images: Images  # those to pick from
    covered: Images  # those that are labelled, and then those that are out for labelling
    members: dict[str, list[Table]] = field(default_factory=dict)  # for each stage: the model's, and then its rivals'
    on_covered: Table | None = None
    pretrained: Pool | None = None  # of the pool and the covered images
    difficulty: Floats | None = None
    measures_difficulty: bool = False

    def predict(self, model: Model, rivals: Mapping[str, list[Model]], columns: Mapping[str, set[str]]) -> None:
        matched_on, requests = {"probs", *self.session.trainer.truth_columns}, {}
        for role in filter(columns.get, columns):
            # A model whose outputs are too large to store runs the other model beside its own.
            beside = rivals[role].pop().path if rivals[role] and model.predictor.compares_in_one_pass else None
            scoring = self.session.settings.scoring if role == "scorer" else None
            requests[role] = Request(columns[role] | (matched_on if rivals[role] else set()), scoring, beside)
        for role, table in (model.predict(self.images, requests, "pool") if requests else {}).items():
            request = {role: Request(matched_on, requests[role].scoring)}
            self.members[role] = [table, *(rival.predict(self.images, request, "pool")[role] for rival in rivals[role])]

    def query(self) -> Query:
        session, labels = self.session, self.state.labelled
        seen: Pool | None = None
        difficulty, has_vectors = self.difficulty, bool(_VECTORS & session.trainer.columns)
        if self.on_covered:
            seen = on_images(self.on_covered(), self.covered.names)
            on_labelled, truth = aligned(seen.only(session.trainer.truth_columns), labels)
            if self.measures_difficulty and len(on_labelled.labels):
                difficulty = metrics.measure_difficulty(on_labelled, truth)
                session.ledger.record_difficulty(self.number, labels.classes, difficulty)
            if not session.settings.predictions or (len(on_labelled.labels) and len(truth) == len(labels)):
                labels = truth
            elif len(labels):  # the saved predictions lack them, so they take part through their true boxes
                seen, has_vectors = as_predictions(labels), False
                if self.measures_difficulty and difficulty is None and len(labels.labels):
                    boxes = np.bincount(labels.labels, minlength=len(labels.classes))
                    difficulty = 1 - boxes / boxes.max()
        elif self.pretrained and len(self.covered):
            seen = Predictions.empty(self.covered.names, len(labels.classes))

        pools = []
        for role, stage in session.strategy.stages.items():
            pool = self._pool(role)
            if _VECTORS & stage.needs.columns and not has_vectors:
                pool = extended(pool, self._crops(), in_shards=role == "scorer")
                seen = seen and (extended(seen, self._crops()) if stage.needs.labelled else seen)
            if self.pretrained and "pretrained" in stage.needs.columns:
                pool, seen = with_pretrained(pool, self.pretrained), seen and with_pretrained(seen, self.pretrained)
            pools.append(pool)
        # Saved predictions give the picks that `ppal.select` gives on their table.
        seed = session.settings.seed
        rng = np.random.default_rng(seed if session.settings.predictions else [seed, self.number + 1])
        labelled = seen.take(np.arange(len(seen))) if seen else None
        context = Context(rng, difficulty, labelled, as_predictions(labels), session.ranks.device)
        decoded = bool(self.members) and not session.settings.predictions
        return Query(session.strategy, pools, context, self.images, session.progress, decoded)

    def _pool(self, role: str) -> Pool:
        """The table for the `scorer` or the `selector`. With no pass of the model, it has the ids alone."""
        if not self.members:
            return Predictions.empty(self.images.names, len(self.state.labelled.classes))
        own, *others = (table() for table in self.members.get(role) or next(iter(self.members.values()))[:1])
        return Compared([own, *(in_step(other, own) for other in others)]) if others else own

    def _crops(self) -> Callable[[Predictions], None]:
        embedder = _embedder(self.session, Ranks(device=self.session.ranks.device))
        folder = self.session.folder(self.number) / "predictions/crops"
        return partial(add_crops, embedder, Images.concat([self.images, self.covered]), folder)


def _embedder(session: Session, ranks: Ranks) -> Embedder:
    return Embedder(session.settings, session.settings.cache(session.ledger.path.parent), ranks, session.progress)


def _candidates(session: Session, number: int, state: State, model: Model | None) -> Images:
    images, subset = state.unlabelled, session.settings.subset
    if model and (saved := model.predictor.saved()):
        covered = rows_of(saved, images.names) >= 0
        if lacking := images.take(np.flatnonzero(~covered)).names:
            session.progress.note(f"Passed over, since they have no predictions, or have changed: {some(lacking)}")
        images = images.take(np.flatnonzero(covered))
    if not subset or subset >= len(images):
        return images
    rng = np.random.default_rng([session.settings.seed, number + 1, subset])
    return images.take(np.sort(rng.choice(len(images), subset, replace=False)))


def _model_columns(needs: Needs, available: Set[str]) -> set[str]:
    """Vectors that the model lacks are made from its features, or else from its boxes."""
    wanted = {*needs.columns, *(needs.optional & available)} - {"pretrained"}
    if lacking := wanted & _VECTORS - set(available):
        wanted = wanted - lacking | {"features" if "features" in available else "boxes"}
    return wanted
