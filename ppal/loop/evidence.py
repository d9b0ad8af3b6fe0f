"""Supplying what a strategy says that it needs."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ppal.arrays import Floats
from ppal.datasets import Dataset, Images
from ppal.learners import Request
from ppal.loop.models import Models
from ppal.loop.queries import as_predictions
from ppal.loop.run import Run
from ppal.predictions import Compared, Pool, Predictions, Shards
from ppal.strategies import Context


@dataclass
class Evidence:
    """Where one query's predictions lie. All ranks gather them, and the first reads them."""

    run: Run
    number: int
    labelled: Dataset
    images: Images
    own: dict[str, list[Path]] = field(default_factory=dict)  # the round's model on the pool, for each stage
    rivals: dict[str, list[list[Path]]] = field(default_factory=dict)  # the models that it is compared with
    on_labelled: list[Path] = field(default_factory=list)
    difficulty: Floats | None = None
    measure_difficulty: bool = False

    def pool(self, role: str) -> Pool:
        """The table for the `scorer` or the `selector`. A stage that reads no column gets the ids alone."""
        if role not in self.own:
            return Predictions.empty(self.images.names, len(self.labelled.classes))
        members = [Shards(paths) for paths in (self.own[role], *self.rivals.get(role, []))]
        return Compared(members) if members[1:] else members[0]

    def context(self) -> Context:
        run, difficulty = self.run, self.difficulty
        seen = Shards(self.on_labelled).whole() if self.on_labelled else None
        if seen and self.measure_difficulty:
            difficulty = run.learner.measure_difficulty(seen, self.labelled)
            run.ledger.record_difficulty(self.number, self.labelled.classes, difficulty)
        rng = np.random.default_rng([run.settings.seed, self.number + 1])
        return Context(rng, difficulty, seen, as_predictions(self.labelled), run.ranks.device)


def gather(run: Run, number: int, labelled: Dataset) -> Evidence:
    """Run the passes that the strategy needs for round `number`'s query, and no others."""
    images, subset = run.unlabelled(labelled), run.settings.subset
    if subset and subset < len(images):
        rng = np.random.default_rng([run.settings.seed, number + 1, subset])
        images = images.take(np.sort(rng.choice(len(images), subset, replace=False)))
    evidence, models = Evidence(run, number, labelled, images), Models(run)
    needs = {role: stage.needs for role, stage in run.strategy.stages.items()}
    if not any(need.columns or need.difficulty for need in needs.values()):
        return evidence

    model, folder = models.get(number), run.folder(number) / "predictions"
    rivals = {role: models.rivals(number, need) for role, need in needs.items()}
    matched_on = {"probs", *run.learner.truth_columns}
    on_pool = {
        role: Request({*need.columns, *(matched_on if rivals[role] else ())}, for_scorer=role == "scorer")
        for role, need in needs.items()
        if need.columns
    }
    with run.timed(number, "predict"):
        evidence.difficulty = models.load(model)
        evidence.own = run.predict(images, on_pool, folder / "pool")
        evidence.measure_difficulty = evidence.difficulty is None and any(need.difficulty for need in needs.values())
        columns = {column for need in needs.values() if need.labelled for column in need.columns}
        if columns := columns | (set(run.learner.truth_columns) if evidence.measure_difficulty else set()):
            evidence.on_labelled = run.predict(labelled.images, {"all": Request(columns)}, folder / "labelled")["all"]
        for role, others in rivals.items():
            for file, place in others:
                models.load(file)
                paths = run.predict(images, {role: Request(matched_on, for_scorer=role == "scorer")}, place)
                evidence.rivals.setdefault(role, []).append(paths[role])
    return evidence
