"""`ppal project next`: train if new labels have come, then pick a batch and write it out."""

import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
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
from ppal.learners import ranks, tasks
from ppal.learners.engine.configs import read_config
from ppal.learners.protocol import MODEL_FILE
from ppal.learners.ranks import Ranks
from ppal.loop.budget import Budget
from ppal.loop.checks import check_amounts, create_learners
from ppal.loop.folder import CONFIG_FILE
from ppal.loop.initial import first_query
from ppal.loop.open_set import only_classes
from ppal.loop.rounds import evaluate, predict_truth_columns, record_round
from ppal.loop.run import Run
from ppal.loop.settings import Settings
from ppal.loop.state import State
from ppal.predictions import Shards
from ppal.progress import Progress
from ppal.project.fingerprints import label_prints, unseen_changes
from ppal.project.folder import CHECKPOINT_FILE, Project
from ppal.project.gain import measure_gain
from ppal.project.holdout import EVALUATED
from ppal.project.inputs import parse_classes, sample_for
from ppal.project.ledger import Training
from ppal.project.looks import looks_of
from ppal.project.picking import Picked, pick_with_model, strategy_for_people
from ppal.project.recipes import config_of, recipe_print
from ppal.project.survey import Survey
from ppal.strategies import Strategy


@dataclass(frozen=True)
class _Sitting:
    """The project as one command finds it. The model is round `number`'s, and has `classes`; with none, they are ()."""

    state: State
    held: Dataset
    number: int
    classes: tuple[str, ...]
    trains: bool
    finished: list[tuple[str, ...]]
    first_round: int  # the models before it have other classes, or have seen images that are held out now


def read_recipe(project: Project, options: Mapping[str, Any]) -> Config:
    task = project.description.task
    config = tasks.compose(task, read_config(str(project.folder / CONFIG_FILE)), None, options)
    if project.description.checkpoint_classes:
        config.load_from = str(project.folder / CHECKPOINT_FILE)
    return config


def next_batch(
    folder: Path,
    budget: int | str | None,
    options: Mapping[str, Any] | None = None,
    add_classes: str | None = None,
    min_score: float = MIN_SCORE,
    progress: Progress | None = None,
) -> tuple[Path, Batch] | None:
    """The new batch and its folder. With no `budget`, it only trains. Under torchrun, every rank calls this."""
    project, progress = Project.open(folder), progress or Progress()
    ledger, task, new_classes = project.ledger, project.description.task, parse_classes(add_classes)
    config = read_recipe(project, options or {})
    settings, strategy = strategy_for_people(Settings.parse("al", config.get("al", {})), task)
    with ranks.join() as team, ExitStack() as stack:

        def begin() -> _Sitting:
            stack.enter_context(project.lock())
            if budget is not None:
                Budget.parse("--budget", budget, 1)
            ledger.add_classes(new_classes)
            return _survey(project, recipe_print(config, settings.addons, project.folder), progress)

        now = team.lead(begin)
        pool = now.state.unlabelled
        amount = Budget.parse("--budget", budget or 1, len(pool))
        check_amounts(settings, strategy, amount, len(pool), task)
        if budget is None and not now.trains:
            progress.note("There are no new labels to train on, and the recipe is as it was.")
            return None
        run = _equip(project, now, config, settings, strategy, team, progress) if now.classes else None
        if run and now.trains:
            _train(project, run, now)
        if budget is None:
            return None
        if not pool:
            raise PpalError(f"the pool is used up; add images to {project.root}, or release a batch")
        if run:
            picked = pick_with_model(run, now.number, amount)
        else:
            progress.note(f"There is no model yet, so this batch is picked by {settings.initial_strategy}.")
            query = first_query(pool, len(ledger.classes()), settings, project.folder, team, progress)
            picked = team.lead(lambda: Picked.by(query, amount, pool))
        return team.lead(lambda: _send(project, picked, min_score, progress))


def _survey(project: Project, recipe: str, progress: Progress) -> _Sitting:
    ledger, survey = project.ledger, Survey.take(project, progress)
    survey.report(progress)
    if survey.scan.images:
        project.link(project.root, survey.scan.images.names[0])
    train, held = survey.labels()
    finished, given = ledger.trainings(), tuple(project.description.checkpoint_classes or ())
    number, last = len(finished), ledger.training(len(finished) - 1)
    unlearned = not finished and set(train.labels.tolist()) - set(range(len(given)))  # classes that no model has
    edited = finished and _recipe_of(project, number - 1) != recipe
    trains = not train.ignored.all() and bool(
        unseen_changes(last, survey.standings, survey.lost) or unlearned or edited
    )
    classes = train.classes if trains else finished[-1] if finished else given
    held_out = {key for key, one in (survey.standings | survey.lost).items() if one.held_out in EVALUATED}
    first_round = number
    while (
        first_round
        and (one := ledger.training(first_round - 1))
        and one.classes == classes
        and held_out.isdisjoint(one.labels)
    ):
        first_round -= 1
    if not trains:
        state = survey.state(only_classes(train, classes) if classes else train)
        return _Sitting(state, held, max(0, number - 1), classes, False, finished, first_round)
    labels = label_prints(survey.standings)
    if ledger.training(number) != (wanted := Training(classes, recipe, labels, len(labels), len(train.labels))):
        shutil.rmtree(project.folder / f"round-{number}", ignore_errors=True)  # it was begun with something else
        ledger.begin_training(number, wanted)
    return _Sitting(survey.state(train), held, number, classes, True, finished, first_round)


def _recipe_of(project: Project, number: int) -> str | None:
    """A round's recipe. Where an earlier format recorded none, the model's own file has it."""
    training, model = project.ledger.training(number), project.folder / f"round-{number}" / MODEL_FILE
    if training and training.recipe:
        return training.recipe
    config = config_of(model) | {"load_from": read_recipe(project, {}).get("load_from")}
    settings, _ = strategy_for_people(Settings.parse("al", config.get("al", {})), project.description.task)
    return recipe_print(config, settings.addons, project.folder)


def _equip(
    project: Project,
    now: _Sitting,
    config: Config,
    settings: Settings,
    strategy: Strategy,
    team: Ranks,
    progress: Progress,
) -> Run:
    state, task = now.state, project.description.task
    if not (now.trains or now.finished):
        settings = settings.model_copy(update={"checkpoint": project.folder / CHECKPOINT_FILE})
    tasks.set_classes(task, config, now.classes)
    sample = sample_for(state.labelled, state.unlabelled or state.pending)
    learner, querier = create_learners(config, {}, settings, strategy, sample, team, progress)
    if now.trains:
        learner.check_training(sample)
    progress.note(f"Model: {learner.describe()}")
    for one in filter(None, (learner, querier)):
        one.prepare([state.unlabelled, state.covered(), now.held.images], project.folder)
    parts = learner, querier, strategy, project.ledger, team, progress
    known = tuple(project.description.checkpoint_classes or ())
    return Run(settings, lambda _: state, *parts, growing=True, first_round=now.first_round, checkpoint_classes=known)


def _train(project: Project, run: Run, now: _Sitting) -> None:
    number, held, labelled = now.number, now.held, now.state.labelled
    run.progress.note(f"Round {number}: training on {len(labelled):,} images, with {len(held):,} held out")
    held = held if not held.ignored.all() else held.take(held.counts[:0])
    evaluation = evaluate(run, number, held)
    if changed := run.ranks.lead(lambda: changed_files(labelled.images)):
        run.ranks.lead(lambda: shutil.rmtree(run.folder(number)))
        raise PpalError(f"{some(changed, 3)} changed during the training, so its model is dropped; run this again")
    if evaluation.metrics and number > run.first_round:
        before, after = (predict_truth_columns(run, one, held) for one in (number - 1, number))
        gain = run.ranks.lead(lambda: measure_gain(run.learner, Shards(before), Shards(after), held))
        run.ranks.lead(lambda: project.ledger.record_gain(number, gain))
    if number:
        run.remove_predictions(run.folder(number - 1))
    record_round(run, number, evaluation, len(labelled))
    run.ranks.lead(project.ledger.publish)


def _send(project: Project, picked: Picked, min_score: float, progress: Progress) -> tuple[Path, Batch]:
    """The files come first and the ledger last, so a kill leaves at most a folder that the next batch replaces."""
    ledger, description = project.ledger, project.description
    name = f"batch-{len(ledger.batches()) + 1:03d}"
    batch = picked.batch(name, description.id, description.task, ledger.classes(), min_score)
    damaged = [is_damaged(picked.unreadable, row) for row in range(len(picked.unreadable))]
    ledger.record_unreadable(picked.unreadable.take(np.flatnonzero(damaged)))
    shutil.rmtree(project.batch_folder(name), ignore_errors=True)
    with atomic_folder(project.batch_folder(name)) as scratch:
        looks = looks_of(picked.images, progress)
        write_batch(batch, scratch, project.root)
    ledger.record_batch(name, batch.name, len(ledger.trainings()), picked.picks, picked.images, looks)
    ledger.publish()
    return project.batch_folder(name), batch
