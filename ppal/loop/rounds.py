"""The rounds of an experiment.

Every rank runs this code. What touches the ledger, the oracle or the strategy happens on the first rank alone, through
`ranks.lead`. Each step looks for its own result before it works, and that is all there is to resuming.
"""

import json
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from ppal.arrays import Floats
from ppal.datasets import Dataset, Images
from ppal.files import write_bytes
from ppal.learners import Learner, Request
from ppal.learners.ranks import Ranks
from ppal.loop.budget import Budget
from ppal.loop.folder import RESULTS_FILE
from ppal.loop.ledger import Ledger
from ppal.loop.oracle import Oracle
from ppal.loop.passes import predict_to_shards
from ppal.loop.queries import as_predictions, spend
from ppal.loop.settings import Settings
from ppal.predictions import Pool, Predictions, Shards
from ppal.progress import Progress
from ppal.strategies import Context, Strategy


@dataclass
class Rounds:
    """`ledger` must hold the initial set."""

    settings: Settings
    pool: Images
    val: Dataset
    budget: Budget
    learner: Learner
    strategy: Strategy
    oracle: Oracle
    ledger: Ledger
    ranks: Ranks
    progress: Progress

    def run(self) -> dict[str, Any]:
        """Do what is left to do, and return the results."""
        for number in count():
            labelled = self._labelled(number)
            if number >= len(self._publish()["rounds"]):
                self.progress.note(f"Round {number}: {len(labelled):,} images, {len(labelled.labels):,} boxes")
                self._evaluate(number)
            results = self._publish()
            metrics = results["rounds"][number]["metrics"]
            self.progress.note(f"Round {number}: " + ", ".join(f"{k} {v:.3f}" for k, v in list(metrics.items())[:2]))
            if reason := self._reason_to_stop(number, metrics, labelled):
                self.progress.note(f"Finished: {reason}.")
                break
            if not results["rounds"][number]["picked"]:
                self._query(number, labelled)
            self._tidy(number)
        self._tidy(number)
        return results

    def _reason_to_stop(self, number: int, metrics: Mapping[str, float], labelled: Dataset) -> str | None:
        metric = self.settings.target_metric or self.learner.metric_names[0]
        if self.settings.target and metrics.get(metric, 0) >= self.settings.target:
            return f"{metric} reached the target of {self.settings.target}"
        if len(labelled) == len(self.pool):
            return "the whole pool is labelled"
        return f"{number} of {self.settings.rounds} queries made" if number >= self.settings.rounds else None

    def _model(self, number: int) -> Path:
        """This round's model, trained now unless it is there already."""
        if number == 0 and self.settings.checkpoint:
            return self.settings.checkpoint
        folder = self._folder(number)
        path = folder / self.learner.model_file
        if not self.ranks.lead(path.exists):
            self._remove(folder / "predictions")  # any there came from a model that is gone
            start = self._model(number - 1) if number and self.settings.warm_start else None
            with self._timed(number, "train"):
                self.learner.fit(self._labelled(number), folder, number, start)
        return path

    def _load(self, number: int) -> Floats | None:
        model = self._model(number)
        return self.ranks.each(lambda: self.learner.load(model))[0]

    def _evaluate(self, number: int) -> None:
        difficulty = self._load(number)
        with self._timed(number, "evaluate"):
            paths = self._predict(number, "evaluation", self.val.images, {"all": Request(self.learner.truth_columns)})
            evaluation = self.ranks.lead(lambda: self.learner.evaluate(_whole(paths["all"]), self.val))
        if difficulty is not None:
            self.ranks.lead(lambda: self.ledger.record_difficulty(number, self.val.classes, difficulty))
        self.ranks.lead(lambda: self.ledger.record_round(number, evaluation))

    def _query(self, number: int, labelled: Dataset) -> None:
        taken = self.pool.named(labelled.images.names)
        unlabelled = self.pool.take(np.setdiff1d(np.arange(len(self.pool)), taken))
        needs = {role: stage.needs for role, stage in self.strategy.stages.items()}
        on_pool = {role: Request(need.columns, role == "scorer") for role, need in needs.items() if need.columns}
        on_labelled = {column for need in needs.values() if need.labelled for column in need.columns}
        pool_paths, labelled_paths, difficulty = {}, {}, None
        if on_pool or any(need.difficulty for need in needs.values()):
            difficulty = self._load(number)
            if difficulty is None and any(need.difficulty for need in needs.values()):
                on_labelled |= self.learner.truth_columns
            with self._timed(number, "predict"):
                pool_paths = self._predict(number, "pool", unlabelled, on_pool)
                if on_labelled:
                    labelled_paths = self._predict(number, "labelled", labelled.images, {"all": Request(on_labelled)})

        def select() -> None:
            seen = _whole(labelled_paths["all"]) if labelled_paths else None
            known = difficulty
            if known is None and seen and self.learner.truth_columns <= on_labelled:
                known = self.learner.measure_difficulty(seen, labelled)
                self.ledger.record_difficulty(number, labelled.classes, known)
            rng = np.random.default_rng([self.settings.seed, number + 1])
            context = Context(rng, known, seen, as_predictions(labelled), self.ranks.device)
            blank = Predictions.empty(unlabelled.names, len(labelled.classes))
            pools: list[Pool] = [Shards(pool_paths[role]) if role in pool_paths else blank for role in needs]
            picks, answers = spend(self.budget, self.strategy, pools[0], pools[-1], context, self.oracle)
            self.ledger.record_query(number + 1, picks, answers)

        with self._timed(number, "select"), self.progress.task("select", 1) as show:
            self.ranks.lead(select)
            show(1)

    def _predict(
        self, number: int, name: str, images: Images, requests: Mapping[str, Request]
    ) -> dict[str, list[Path]]:
        folder = self._folder(number) / "predictions" / name
        return predict_to_shards(self.learner, images, requests, folder, self.ranks, self.progress)

    def _labelled(self, number: int) -> Dataset:
        return self.ranks.lead(lambda: self.ledger.labelled(self.pool, self.val.classes, number))

    def _folder(self, number: int) -> Path:
        return self.ledger.path.parent / f"round-{number}"

    def _tidy(self, number: int) -> None:
        if not self.settings.keep_predictions:
            self._remove(self._folder(number) / "predictions")

    def _remove(self, folder: Path) -> None:
        self.ranks.lead(lambda: shutil.rmtree(folder) if folder.exists() else None)

    def _publish(self) -> dict[str, Any]:
        """Bring `results.json` up to the ledger."""

        def write() -> dict[str, Any]:
            results = self.ledger.results()
            write_bytes(self.ledger.path.parent / RESULTS_FILE, json.dumps(results, indent=1).encode())
            return results

        return self.ranks.lead(write)

    @contextmanager
    def _timed(self, number: int, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.ranks.lead(lambda: self.ledger.add_seconds(number, phase, time.perf_counter() - start))


def _whole(paths: list[Path]) -> Predictions:
    return Predictions.concat(list(Shards(paths).shards()))
