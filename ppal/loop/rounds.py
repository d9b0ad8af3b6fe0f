"""The rounds of an experiment. Each step looks for its own result before it works: that is all there is to resuming."""

import json
from collections.abc import Mapping
from itertools import count
from typing import Any

from ppal.datasets import Dataset
from ppal.files import write_bytes
from ppal.learners import Request
from ppal.loop.budget import Budget
from ppal.loop.evidence import gather
from ppal.loop.folder import RESULTS_FILE
from ppal.loop.models import Models
from ppal.loop.oracle import Oracle
from ppal.loop.queries import spend
from ppal.loop.run import Run
from ppal.predictions import Shards


def run_rounds(run: Run, budget: Budget, oracle: Oracle) -> dict[str, Any]:
    """Do what is left to do, and return the results."""
    for number in count():
        labelled = run.labelled(number)
        if number >= len(_publish(run)["rounds"]):
            boxes = f", {len(labelled.labels):,} boxes" * (labelled.task == "detection")
            run.progress.note(f"Round {number}: {len(labelled):,} images{boxes}")
            _evaluate(run, number, len(labelled))
        results = _publish(run)
        metrics = results["rounds"][number]["metrics"]
        run.progress.note(f"Round {number}: " + ", ".join(f"{k} {v:.3f}" for k, v in list(metrics.items())[:2]))
        reason = _reason_to_stop(run, number, metrics, labelled)
        if not reason and not results["rounds"][number]["picked"]:
            _query(run, number, labelled, budget, oracle)
        if not run.settings.keep_predictions:
            run.remove_predictions(run.folder(number))
        if reason:
            run.progress.note(f"Finished: {reason}.")
            break
    return results


def _reason_to_stop(run: Run, number: int, metrics: Mapping[str, float], labelled: Dataset) -> str | None:
    settings = run.settings
    metric = settings.target_metric or run.learner.metric_names[0]
    if settings.target and metrics.get(metric, 0) >= settings.target:
        return f"{metric} reached the target of {settings.target}"
    if len(labelled) == len(run.pool):
        return "the whole pool is labelled"
    return f"{number} of {settings.rounds} queries made" if number >= settings.rounds else None


def _evaluate(run: Run, number: int, images: int) -> None:
    models = Models(run)
    difficulty = models.load(models.get(number))
    with run.timed(number, "evaluate"):
        folder = run.folder(number) / "predictions/evaluation"
        paths = run.predict(run.val.images, {"all": Request(run.learner.truth_columns)}, folder)["all"]
        evaluation = run.ranks.lead(lambda: run.learner.evaluate(Shards(paths).whole(), run.val))
    if difficulty is not None:
        run.ranks.lead(lambda: run.ledger.record_difficulty(number, run.val.classes, difficulty))
    run.ranks.lead(lambda: run.ledger.record_round(number, evaluation))
    run.ranks.lead(lambda: run.learner.log(evaluation.metrics, images, run.ledger.path.parent))


def _query(run: Run, number: int, labelled: Dataset, budget: Budget, oracle: Oracle) -> None:
    evidence = gather(run, number, labelled)

    def select() -> None:
        pools = [evidence.pool(role) for role in run.strategy.stages]
        picks, answers = spend(budget, run.strategy, pools[0], pools[-1], evidence.context(), oracle)
        run.ledger.record_query(number + 1, picks, answers)

    with run.timed(number, "select"), run.progress.task("select", 1) as show:
        run.ranks.lead(select)
        show(1)


def _publish(run: Run) -> dict[str, Any]:
    """Bring `results.json` up to the ledger."""

    def write() -> dict[str, Any]:
        results = run.ledger.results()
        write_bytes(run.ledger.path.parent / RESULTS_FILE, json.dumps(results, indent=1).encode())
        return results

    return run.ranks.lead(write)
