"""`ppal project next`: train if the labels or the recipe have changed, then pick a batch and write it out."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config

from ppal.datasets import Dataset
from ppal.datasets.decoding import changed_files, is_damaged
from ppal.defaults import MIN_SCORE
from ppal.errors import PpalError, some
from ppal.files import atomic_folder
from ppal.labeling import Batch, write_batch
from ppal.learners import ranks, registry
from ppal.learners.engine.configs import users_modules
from ppal.learners.ranks import Ranks
from ppal.learners.saved import SavedPredictions
from ppal.loop.budget import Budget
from ppal.loop.checks import check_amounts
from ppal.loop.initial import first_query
from ppal.loop.round import Round
from ppal.loop.session import Session
from ppal.loop.settings import Settings, settings_for
from ppal.progress import Progress
from ppal.project.folder import CHECKPOINT_FILE, Project
from ppal.project.gain import measure_gain
from ppal.project.inputs import parse_classes, sample_for
from ppal.project.looks import looks_of
from ppal.project.people import People, Picked, strategy_for_people
from ppal.project.plan import Plan, plan_training
from ppal.project.recipes import read_recipe
from ppal.strategies import Strategy


@users_modules()
def launch_next(folder: Path, processes: int | None, progress: Progress, **arguments: Any) -> tuple[Path, Batch] | None:
    """`next_batch` on several ranks: by default, on as many GPUs as can share the recipe's batch."""
    sharing = read_recipe(Project.open(folder), {}).get("train_dataloader", {}).get("batch_size")
    count = 1 if arguments.get("predictions") else processes
    return ranks.launch(partial(next_batch, folder, **arguments), count, progress, sharing)


@users_modules()
def next_batch(
    folder: Path,
    budget: int | str | None,
    options: Mapping[str, Any] | None = None,
    add_classes: str | Sequence[str] | None = None,
    min_score: float = MIN_SCORE,
    progress: Progress | None = None,
    *,
    predictions: Path | None = None,
    index: Path | None = None,
    everything: bool = False,
) -> tuple[Path, Batch] | None:
    """The new batch and its folder; None if `al.target` is reached. Under torchrun, every rank calls this.

    With no `budget` it only trains, and with "" it takes `al.budget`. Saved `predictions` take the model's place. With
    `everything`, the held-out labels are trained on too.
    """
    project, progress = Project.open(folder), progress or Progress()
    task, new_classes = project.description.task, parse_classes(add_classes)
    options = dict(options or {}) | {
        f"al.{k}": str(v) for k, v in (("predictions", predictions), ("index", index)) if v
    }
    config = read_recipe(project, options)
    settings, strategy = strategy_for_people(settings_for("project", config, options, progress), task)
    if settings.val_data or settings.holdout:
        progress.note("al.val_data and al.holdout are not used here, since they are fixed when a project is made.")
    if budget == "" and "budget" not in config.al:
        raise PpalError("say how large the batch is to be, with --budget or al.budget")
    asked = settings.budget if budget == "" else budget
    Budget.parse("--budget", 1 if asked is None else asked, 1)
    with ranks.join() as team, ExitStack() as stack:

        def begin() -> Plan:
            stack.enter_context(project.lock())
            project.ledger.add_classes(new_classes)
            return plan_training(project, config, settings, strategy, everything, progress)

        plan = team.lead(begin)
        pool, amount = (
            plan.state.unlabelled,
            None if asked is None else Budget.parse("--budget", asked, plan.whole_pool),
        )
        if amount:
            check_amounts(settings, strategy, amount, len(pool), task)
        elif not plan.trains:
            progress.note("There are no new labels to train on, and the recipe is as it was.")
            return None
        people = People(pool, partial(_send, project, plan.classes, min_score, progress))
        if plan.classes:
            round = Round(_session(project, plan, config, settings, strategy, team, progress), plan.number)
            if plan.trains:
                _train(project, round, plan.held)
            reason = round.play(people, amount)
        elif pool and amount:
            progress.note(f"There is no model yet, so this batch is picked by {settings.initial_strategy}.")
            query = first_query(pool, len(project.ledger.classes()), settings, project.folder, team, progress)
            picks = team.lead(lambda: people.choose(query, amount))
            people.sent = team.lead(lambda: people.send(picks)) if picks else None
            reason = "no image that can be decoded is left"
    if people.sent:
        return project.batch_folder(project.ledger.batches()[-1]), people.sent
    if amount and not pool:
        raise PpalError(f"the pool is used up; add images to {project.root}, or release a batch")
    if amount and "target" not in str(reason):
        raise PpalError(f"{reason} to pick")
    if amount:
        progress.note(f"No batch is picked: {reason}.")
    return None


def _session(
    project: Project,
    plan: Plan,
    config: Config,
    settings: Settings,
    strategy: Strategy,
    team: Ranks,
    progress: Progress,
) -> Session:
    state, ledger, saved = plan.state, project.ledger, None
    given = project.description.checkpoint_classes or ()
    if settings.predictions:
        saved = SavedPredictions(
            settings.predictions, plan.images, plan.classes, settings.index, plan.unreadable, progress
        )
    elif given and not (plan.trains or ledger.trainings()):
        settings = settings.model_copy(update={"checkpoint": project.folder / CHECKPOINT_FILE})
    registry.family_of(project.description.task, config).set_classes(config, plan.classes)
    sample = sample_for(state.labelled, state.unlabelled or state.pending)
    session = Session.checked(config, settings, strategy, sample, ledger, lambda _: state, team, progress, saved)
    if plan.trains:
        session.trainer.check_training(sample)
    progress.note(f"Model: {session.trainer.describe()}")
    for one in filter(None, (session.trainer, session.querier)):
        one.prepare([state.unlabelled, state.covered(), plan.held.images], project.folder)
    kept = tuple(now or f"/{old}" for old, now in zip(given, ledger.current_names(given), strict=True))
    return replace(session, growing=True, first_round=plan.first_round, checkpoint_classes=kept)


def _train(project: Project, round: Round, held: Dataset) -> None:
    """A project's held-out set grows, so the last model is scored on it too."""
    session, number = round.session, round.number
    held = held if not held.ignored.all() else held.take(held.counts[:0])
    evaluation = round.evaluate(held)
    session.progress.note(f"Round {number}: {len(held):,} images are held out")
    if changed := session.ranks.lead(lambda: changed_files(session.state(number).labelled.images)):
        session.ranks.lead(lambda: shutil.rmtree(session.folder(number)))
        raise PpalError(f"{some(changed, 3)} changed during the training, so its model is dropped; run this again")
    if evaluation.metrics and number > session.first_round:
        before, after = (Round(session, one).predict(held.images, "evaluation") for one in (number - 1, number))
        session.ranks.lead(
            lambda: project.ledger.record_gain(number, measure_gain(session.trainer, before(), after(), held))
        )
    if number:
        session.remove_predictions(number - 1)
    round.record(evaluation)


def _send(project: Project, known: tuple[str, ...], min_score: float, progress: Progress, picked: Picked) -> Batch:
    """The files come first and the ledger last, so a kill leaves at most a folder that the next batch replaces."""
    ledger, description = project.ledger, project.description
    name = f"batch-{len(ledger.batches()) + 1:03d}"
    batch = picked.batch(
        name, description.id, description.task, ledger.classes(), ledger.current_names(known), min_score
    )
    damaged = [is_damaged(picked.unreadable, row) for row in range(len(picked.unreadable))]
    ledger.record_unreadable(picked.unreadable.take(np.flatnonzero(damaged)))
    shutil.rmtree(project.batch_folder(name), ignore_errors=True)
    with atomic_folder(project.batch_folder(name)) as scratch:
        looks = looks_of(picked.images, progress)
        write_batch(batch, scratch, project.root)
    ledger.record_batch(name, batch.name, len(ledger.trainings()), picked.picks, picked.images, looks)
    ledger.publish()
    return batch
