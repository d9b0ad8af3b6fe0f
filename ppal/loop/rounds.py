"""The rounds of an experiment. Each step looks for its own result before it works: that is all there is to resuming."""

from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

from ppal.datasets import Dataset
from ppal.errors import some
from ppal.learners import Evaluation, Request
from ppal.loop.budget import Budget
from ppal.loop.evidence import gather
from ppal.loop.models import Models
from ppal.loop.oracle import Oracle
from ppal.loop.run import Run
from ppal.loop.state import State
from ppal.predictions import Shards
from ppal.predictions.pools import aligned


def run_rounds(run: Run, val: Dataset, budget: Budget, oracle: Oracle) -> dict[str, Any]:
    """Do what is left to do, and return the results."""
    for number in count():
        state = run.state(number)
        labelled = state.labelled
        if number >= len(_publish(run)["rounds"]):
            boxes = f", {len(labelled.labels):,} boxes" * (labelled.task == "detection")
            run.progress.note(f"Round {number}: {len(labelled):,} images{boxes}")
            evaluation = evaluate(run, number, val)
            record_round(run, number, evaluation, len(labelled) + len(state.unknown))
        results = _publish(run)
        metrics = results["rounds"][number]["metrics"]
        run.progress.note(f"Round {number}: " + ", ".join(f"{k} {v:.3f}" for k, v in list(metrics.items())[:2]))
        reason = _reason_to_stop(run, number, metrics, state)
        if not (reason or results["rounds"][number]["picked"] or _query(run, number, budget, oracle)):
            reason = "no image that can be decoded is left"
        if not run.settings.keep_predictions:
            run.remove_predictions(run.folder(number))
        if reason:
            run.progress.note(f"Finished: {reason}.")
            break
    return results


def _reason_to_stop(run: Run, number: int, metrics: Mapping[str, float], state: State) -> str | None:
    settings = run.settings
    metric = settings.target_metric or run.learner.metric_names[0]
    if settings.target and metrics.get(metric, 0) >= settings.target:
        return f"{metric} reached the target of {settings.target}"
    if not state.unlabelled:
        return "the whole pool is labelled"
    return f"{number} of {settings.rounds} queries made" if number >= settings.rounds else None


def predict_truth_columns(run: Run, number: int, val: Dataset) -> list[Path]:
    """The shards from which round `number`'s model is scored on `val`."""
    models = Models(run)
    difficulty = models.load(models.get(number))
    if difficulty is not None:
        run.ranks.lead(lambda: run.ledger.record_difficulty(number, val.classes, difficulty))
    if not len(val):
        return []
    with run.timed(number, "evaluate"):
        folder = run.folder(number) / "predictions/evaluation"
        return run.predict(val.images, {"all": Request(run.learner.truth_columns)}, folder)["all"]


def evaluate(run: Run, number: int, val: Dataset) -> Evaluation:
    """Train round `number`'s model if there is none yet, and score it. With nothing to score on, there is no metric."""
    paths = predict_truth_columns(run, number, val)

    def score() -> Evaluation:
        predictions, truth = aligned(Shards(paths), val)
        if lost := set(val.images.names) - set(truth.images.names):
            run.progress.note(f"Not evaluated on, since they cannot be decoded: {some(sorted(lost))}")
        return run.learner.evaluate(predictions, truth)

    with run.timed(number, "evaluate"):
        return run.ranks.lead(score) if paths else Evaluation({}, {})


def record_round(run: Run, number: int, evaluation: Evaluation, images: int) -> None:
    run.ranks.lead(lambda: run.ledger.record_round(number, evaluation))
    run.ranks.lead(lambda: run.learner.log(evaluation.metrics, images, run.ledger.path.parent))


def _query(run: Run, number: int, budget: Budget, oracle: Oracle) -> bool:
    """Returns whether there was anything to pick."""
    evidence = gather(run, number)

    def select() -> bool:
        picks, answers = evidence.query().spend(budget, oracle)
        run.ledger.record_query(number + 1, picks, answers)
        return bool(picks)

    with run.timed(number, "select"), run.progress.task("select", 1) as show:
        picked = run.ranks.lead(select)
        show(1)
    return picked


def _publish(run: Run) -> dict[str, Any]:
    return run.ranks.lead(run.ledger.publish)
