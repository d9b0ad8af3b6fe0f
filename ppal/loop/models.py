"""The models of each round, trained when they are first asked for."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ppal.arrays import Floats
from ppal.learners import Training
from ppal.learners.engine.sampling import derive_seed
from ppal.learners.protocol import MODEL_FILE, SNAPSHOT_FILE, Checkpoint
from ppal.loop.run import Run
from ppal.strategies import Needs


@dataclass(frozen=True)
class Models:
    run: Run

    def get(self, number: int, member: int = 0) -> Path:
        """The file of a round's model. Member 0 is the one that is evaluated; the others make up a committee."""
        run = self.run
        if number == member == 0 and run.settings.checkpoint:
            return run.settings.checkpoint
        folder = run.folder(number) / (f"member-{member}" if member else "")
        if not run.ranks.lead((folder / MODEL_FILE).exists):
            run.remove_predictions(folder)  # any there came from a model that is gone
            start = self.get(number - 1, member) if number > run.first_round and run.settings.warm_start else None
            state, seed = run.state(number), derive_seed(run.settings.seed, number, member)
            labelled = state.labelled
            if member:  # a bootstrap sample: from the same pretrained weights, a seed alone would change too little
                labelled = labelled.take(np.random.default_rng(seed).integers(len(labelled), size=len(labelled)))
            snapshot = any(stage.needs.versus == "snapshot" for stage in run.strategy.stages.values())
            keeps = self._checkpoint(member, labelled.classes)
            with run.timed(number, "train"):
                run.learner.fit(Training(labelled, state.unlabelled, folder, seed, start, snapshot, keeps))
        return folder / MODEL_FILE

    def _checkpoint(self, member: int, classes: tuple[str, ...]) -> Checkpoint | None:
        """The user's model from which this member descends, if any."""
        run = self.run
        if run.checkpoint_classes:
            return Checkpoint(run.checkpoint_classes)
        if run.settings.checkpoint and run.settings.warm_start and not member:
            return Checkpoint(classes, run.settings.checkpoint)
        return None

    def load(self, model: Path) -> Floats | None:
        """Make `model` the learner's on every rank, and return its class difficulty if it has one."""
        return self.run.ranks.each(lambda: self.run.learner.load(model))[0]

    def rivals(self, number: int, needs: Needs) -> list[tuple[Path, Path]]:
        """The models that this round's is compared with, each with the folder for its predictions."""
        folder = self.run.folder(number)
        if needs.versus == "committee":
            files = [self.get(number, member) for member in range(1, needs.members)]
            return [(file, file.parent / "predictions/pool") for file in files]
        if needs.versus == "previous" and number > self.run.first_round:
            return [(self.get(number - 1), folder / "predictions/previous")]
        if needs.versus == "snapshot" and (number or not self.run.settings.checkpoint):
            return [(folder / SNAPSHOT_FILE, folder / "predictions/snapshot")]
        return []
