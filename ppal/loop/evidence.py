"""Supplying what a strategy says that it needs."""

from collections.abc import Set
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ppal.arrays import Floats
from ppal.datasets import Dataset, Images
from ppal.learners import Request
from ppal.loop.models import Models
from ppal.loop.queries import Query, as_predictions
from ppal.loop.run import Run
from ppal.loop.state import State
from ppal.predictions import Compared, Pool, Predictions, Shards
from ppal.predictions.pools import aligned, on_images, with_pretrained
from ppal.strategies import Context, Needs


@dataclass
class Evidence:
    """Where one query's predictions lie. All ranks gather them, and the first reads them."""

    run: Run
    number: int
    labelled: Dataset
    images: Images  # those to pick from
    covered: Images  # those that are labelled, and then those that are out for labelling
    own: dict[str, list[Path]] = field(default_factory=dict)  # the round's model on the pool, for each stage
    rivals: dict[str, list[list[Path]]] = field(default_factory=dict)  # the models that it is compared with
    on_covered: list[Path] = field(default_factory=list)
    pretrained: Pool | None = None  # of the pool and the covered images
    difficulty: Floats | None = None
    measure_difficulty: bool = False

    def query(self) -> Query:
        pools = [self._pool(role, stage.needs) for role, stage in self.run.strategy.stages.items()]
        return Query(self.run.strategy, pools, self._context(), self.images, self.run.progress, decoded=bool(self.own))

    def _pool(self, role: str, needs: Needs) -> Pool:
        """The table for the `scorer` or the `selector`. With no pass of the model, it has the ids alone."""
        own = self.own.get(role) or next(iter(self.own.values()), None)
        members = [Shards(paths) for paths in (own, *self.rivals.get(role, [])) if paths]
        pool: Pool = Compared(members) if members[1:] else members[0] if members else self._blank(self.images)
        return with_pretrained(pool, self.pretrained) if self.pretrained and "pretrained" in needs.columns else pool

    def _blank(self, images: Images) -> Predictions:
        return Predictions.empty(images.names, len(self.labelled.classes))

    def _context(self) -> Context:
        run, difficulty, labelled, seen = self.run, self.difficulty, self.labelled, None
        if self.on_covered:
            seen = on_images(Shards(self.on_covered), self.covered.names)
            on_labelled, labelled = aligned(seen.only(run.learner.truth_columns), labelled)
            if self.measure_difficulty and len(labelled):
                difficulty = run.learner.measure_difficulty(on_labelled, labelled)
                run.ledger.record_difficulty(self.number, labelled.classes, difficulty)
        if self.pretrained and len(self.covered):
            seen = seen or self._blank(self.covered)
            seen = with_pretrained(seen, self.pretrained).take(np.arange(len(seen)))
        rng = np.random.default_rng([run.settings.seed, self.number + 1])
        return Context(rng, difficulty, seen, as_predictions(labelled), run.ranks.device)


def gather(run: Run, number: int) -> Evidence:
    """Run the passes that the strategy needs for round `number`'s query, and no others."""
    run = run.for_query()
    state = run.state(number)
    evidence = Evidence(run, number, state.labelled, _candidates(run, number, state), state.covered())
    needs = {role: stage.needs for role, stage in run.strategy.stages.items()}
    if any("pretrained" in need.columns for need in needs.values()):
        with run.timed(number, "predict"):
            evidence.pretrained = run.embedder().images(Images.concat([evidence.images, evidence.covered]))
    columns = {role: _model_columns(need, run.learner.columns) for role, need in needs.items()}
    if not any(columns.values()) and not any(need.difficulty for need in needs.values()):
        return evidence

    models, folder = Models(run), run.folder(number) / "predictions"
    model, rivals = models.get(number), {role: models.rivals(number, need) for role, need in needs.items()}
    matched_on, on_pool = {"probs", *run.learner.truth_columns}, {}
    for role in filter(columns.get, needs):
        # A learner whose outputs are too large to store runs the other model beside its own.
        beside = rivals[role].pop()[0] if rivals[role] and run.learner.compares_in_one_pass else None
        on_pool[role] = Request(columns[role] | (matched_on if rivals[role] else set()), role == "scorer", beside)
    with run.timed(number, "predict"):
        evidence.difficulty = models.load(model)
        evidence.own = run.predict(evidence.images, on_pool, folder / "pool") if on_pool else {}
        evidence.measure_difficulty = evidence.difficulty is None and any(need.difficulty for need in needs.values())
        wanted = {column for role, need in needs.items() if need.labelled for column in columns[role]}
        wanted |= run.learner.truth_columns if evidence.measure_difficulty else set()
        if wanted and len(evidence.covered):
            evidence.on_covered = run.predict(evidence.covered, {"all": Request(wanted)}, folder / "labelled")["all"]
        for role, others in rivals.items():
            for file, place in others:
                models.load(file)
                paths = run.predict(evidence.images, {role: Request(matched_on, role == "scorer")}, place)
                evidence.rivals.setdefault(role, []).append(paths[role])
    return evidence


def _candidates(run: Run, number: int, state: State) -> Images:
    images, subset = state.unlabelled, run.settings.subset
    if not subset or subset >= len(images):
        return images
    rng = np.random.default_rng([run.settings.seed, number + 1, subset])
    return images.take(np.sort(rng.choice(len(images), subset, replace=False)))


def _model_columns(needs: Needs, available: Set[str]) -> set[str]:
    return {*needs.columns, *(needs.optional & available)} - {"pretrained"}
