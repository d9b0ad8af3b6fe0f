"""`ppal select`: one batch from a folder of raw images."""

import json
import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config

from ppal.datasets import Dataset, Images, Scan
from ppal.defaults import MIN_SCORE
from ppal.errors import PpalError, explained, some
from ppal.files import write_bytes
from ppal.labeling import Batch, read_manifest, write_batch
from ppal.labeling.batch import MANIFEST
from ppal.learners import ranks, registry
from ppal.learners.engine.configs import users_modules, with_options
from ppal.learners.plugs import Untrained
from ppal.learners.saved import SavedPredictions
from ppal.loop.budget import Budget
from ppal.loop.checks import check_amounts
from ppal.loop.folder import locked
from ppal.loop.label_json import no_labels
from ppal.loop.ledger import Ledger
from ppal.loop.open_set import only_classes
from ppal.loop.round import Round
from ppal.loop.session import Session
from ppal.loop.settings import Settings, settings_for
from ppal.loop.state import State
from ppal.progress import Progress
from ppal.project.inputs import checkpoint_classes, earlier_labels, parse_classes, require_common_classes, sample_for
from ppal.project.people import People, Picked, strategy_for_people
from ppal.project.survey import report_unreadable, scan_images
from ppal.strategies import Strategy

FORMAT_VERSION = 1
SELECTION_FILE = "selection.json"
_TASK = "detection"
_WORK = ".work"


@dataclass(frozen=True)
class Order:
    """The arguments of `ppal select`: either a `detector` with its `checkpoint`, or saved `predictions`."""

    images: Path
    budget: int | str
    out: Path
    detector: str | None = None
    checkpoint: Path | None = None
    predictions: Path | None = None
    index: Path | None = None
    labelled: Path | None = None
    classes: str | Sequence[str] | None = None
    min_score: float = MIN_SCORE
    options: Mapping[str, Any] = field(default_factory=dict)


@users_modules()
def select_batch(order: Order, progress: Progress | None = None) -> Batch:
    """Write a batch to `order.out`, taking up any work that is there. Under torchrun, every rank calls this."""
    progress, out, root = progress or Progress(), order.out.expanduser().resolve(), order.images.expanduser().resolve()
    config, settings, strategy = _settings(order, progress)
    asked = {key: str(value) for key, value in vars(order).items() if key != "out"}

    def send(picked: Picked) -> Batch:
        batch = picked.batch("batch", "", _TASK, classes, classes, order.min_score)
        record = {"version": FORMAT_VERSION, "arguments": asked, "picked": batch.images.names}
        write_bytes(out / SELECTION_FILE, json.dumps(record | {"scores": batch.reasons}, indent=1).encode())
        write_batch(batch, out, root)
        return batch

    with ranks.join() as team:
        if team.lead(lambda: _is_done(out, asked)):
            progress.note(f"{out} holds this batch already.")
            return read_manifest(out, root)
        found, free, labels = team.lead(lambda: _images(order, root, out, progress))
        budget = Budget.parse("--budget", settings.budget, len(found.images))
        check_amounts(settings, strategy, budget, len(free), _TASK)
        classes, saved = _classes(order, config, settings, found, labels, progress)
        nothing = free.take(np.arange(0))
        state = State(_of_classes(labels, classes, progress), free, nothing, nothing)
        sample, ledger = sample_for(state.labelled, free), Ledger(out / _WORK)
        session = Session.checked(config, settings, strategy, sample, ledger, lambda _: state, team, progress, saved)
        progress.note(f"Model: {session.trainer.describe()}")
        people = People(free, send)
        with ExitStack() as stack:
            team.lead(lambda: stack.enter_context(locked(out / _WORK)))
            team.lead(ledger.setup)  # which makes the ledger, by which the folder is known for ppal's own
            session.trainer.prepare([free, state.labelled.images], out / _WORK)
            reason = Round(replace(session, growing=True), 0).play(people, budget)
        if not people.sent:
            raise PpalError(f"{reason} to pick")
        if settings.keep_predictions and team.leads and (kept := session.folder(0) / "predictions").exists():
            kept.replace(out / "predictions")
        team.lead(lambda: shutil.rmtree(out / _WORK, ignore_errors=True))
    return people.sent


def _settings(order: Order, progress: Progress) -> tuple[Config, Settings, Strategy]:
    options = dict(order.options)
    config = (
        registry.compose(_TASK, Config(), order.detector, options)
        if order.detector
        else with_options(Config(), options)
    )
    files = {"checkpoint": order.checkpoint, "predictions": order.predictions, "index": order.index}
    given = {name: path.expanduser() for name, path in files.items() if path}
    if order.budget == "" and "budget" not in config.get("al", {}):
        raise PpalError("say how large the batch is to be, with --budget or al.budget")
    given_budget = {} if order.budget == "" else {"budget": order.budget}
    settings = settings_for("selection", config, options, progress).model_copy(update=given | given_budget)
    needs_weights = bool(order.detector) and registry.family_of(_TASK, config) is not Untrained
    if bool(settings.predictions) == bool(order.detector) or needs_weights != bool(settings.checkpoint):
        raise PpalError("give --detector with --checkpoint, or else --predictions")
    settings, strategy = strategy_for_people(settings, _TASK)
    if settings.addons or any(stage.needs.versus == "committee" for stage in strategy.stages.values()):
        raise PpalError(f"{settings.strategy} needs models of its own training; use it in `ppal project`")
    Budget.parse("--budget", settings.budget, 1)
    return config, settings, strategy


def _is_done(out: Path, asked: dict[str, str]) -> bool:
    """A finished batch may be with annotators, so it is never replaced."""
    if not (out / MANIFEST).exists():
        return False
    with explained(f"{out} holds a manifest.json of other origin; choose another --out"):
        same = json.loads((out / SELECTION_FILE).read_bytes())["arguments"] == asked
    if not same:
        raise PpalError(f"{out} holds a batch that was picked with other arguments; choose another --out")
    shutil.rmtree(out / _WORK, ignore_errors=True)
    return True


def _images(order: Order, root: Path, out: Path, progress: Progress) -> tuple[Scan, Images, Dataset | None]:
    scan = scan_images(root, out, None, progress)
    report_unreadable(scan, progress)
    labels = earlier_labels(order.labelled, root, progress)[0] if order.labelled else None
    if labels is not None and labels.task != _TASK:
        raise PpalError(f"{order.labelled} is for {labels.task}; `ppal select` is for detection")
    free = scan.images.take(np.flatnonzero(~np.isin(scan.images.digests, labels.images.digests if labels else [])))
    if not free:
        which = " that are not labelled" if scan.images else ""
        raise PpalError(f"{order.images} holds no readable images{which}")
    progress.note(f"{len(free):,} images to pick from" + (f", and {len(labels):,} labelled" if labels else ""))
    return scan, free, labels


def _classes(
    order: Order, config: Config, settings: Settings, found: Scan, labels: Dataset | None, progress: Progress
) -> tuple[tuple[str, ...], SavedPredictions | None]:
    """The model's classes, and its predictions if they are saved ones."""
    classes = given = parse_classes(order.classes)
    if settings.predictions:
        images = found.images
        if labels:
            outside = np.flatnonzero([name.startswith("../") for name in labels.images.names])
            images = Images.concat([images, labels.images.take(outside)])
        saved = SavedPredictions(settings.predictions, images, given, settings.index, found.unreadable, progress)
        return saved.classes, saved
    if settings.checkpoint:
        classes = checkpoint_classes(
            _TASK, config, settings.checkpoint, given or (labels.classes if labels and config.get("family") else ())
        )
        if given and given != classes:
            raise PpalError(f"{settings.checkpoint} names its own classes ({some(classes)}); leave out --classes")
    if not (classes := classes or (labels.classes if labels else ())):
        raise PpalError("name the classes with --classes")
    registry.family_of(_TASK, config).set_classes(config, classes)
    return classes, None


def _of_classes(labels: Dataset | None, classes: tuple[str, ...], progress: Progress) -> Dataset:
    if labels is None:
        return no_labels(classes, _TASK)
    require_common_classes(labels, classes)
    if extra := [name for name in labels.classes if name not in classes]:
        progress.note(f"The model does not have these classes of the labelled data: {some(extra)}")
    return only_classes(labels, classes)
