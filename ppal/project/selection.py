"""`ppal select`: one batch from a folder of raw images."""

import json
import shutil
from collections.abc import Mapping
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
from ppal.learners import ranks, tasks
from ppal.learners.engine.checkpoints import checksum
from ppal.learners.engine.configs import flatten, with_options
from ppal.learners.pretrained import Embedder
from ppal.learners.pretrained.cache import fingerprint
from ppal.learners.ranks import Ranks
from ppal.loop.budget import Budget
from ppal.loop.checks import check_amounts, create_learners
from ppal.loop.folder import locked
from ppal.loop.label_json import no_labels
from ppal.loop.ledger import Ledger
from ppal.loop.open_set import only_classes
from ppal.loop.run import Run
from ppal.loop.settings import Settings
from ppal.loop.state import State
from ppal.predictions.pools import on_images
from ppal.progress import Progress
from ppal.project.inputs import checkpoint_classes, earlier_labels, parse_classes, require_common_classes, sample_for
from ppal.project.picking import Picked, pick_with_model, strategy_for_people
from ppal.project.saved import read_saved, saved_query
from ppal.project.survey import report_unreadable, scan_images
from ppal.strategies import Context, Strategy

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
    classes: str | None = None
    min_score: float = MIN_SCORE
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class _Job:
    order: Order
    root: Path
    found: Scan  # all of the folder
    free: Images
    labels: Dataset | None
    settings: Settings
    strategy: Strategy
    budget: Budget
    team: Ranks
    progress: Progress

    def labels_of(self, classes: tuple[str, ...]) -> Dataset:
        if self.labels is None:
            return no_labels(classes, _TASK)
        require_common_classes(self.labels, classes)
        if extra := [name for name in self.labels.classes if name not in classes]:
            self.progress.note(f"The model does not have these classes of the labelled data: {some(extra)}")
        return only_classes(self.labels, classes)


def select_batch(order: Order, progress: Progress | None = None) -> Batch:
    """Write a batch to `order.out`, taking up any work that is there. Under torchrun, every rank calls this."""
    progress, out, root = progress or Progress(), order.out.expanduser().resolve(), order.images.expanduser().resolve()
    if bool(order.predictions) == bool(order.detector or order.checkpoint) or bool(order.detector) != bool(
        order.checkpoint
    ):
        raise PpalError("give --detector with --checkpoint, or else --predictions")
    config = tasks.compose(_TASK, Config(), order.detector, order.options) if order.detector else None
    settings = Settings.parse("al", (config or with_options(Config(), order.options)).get("al", {}))
    settings, strategy = strategy_for_people(settings, _TASK)
    if settings.addons or any(stage.needs.versus == "committee" for stage in strategy.stages.values()):
        raise PpalError(f"{settings.strategy} needs models of its own training; use it in `ppal project`")
    Budget.parse("--budget", order.budget, 1)
    asked = {key: str(value) for key, value in vars(order).items() if key != "out"}
    with ranks.join() as team:
        with ExitStack() as stack:
            if team.lead(lambda: _is_done(out, asked)):
                progress.note(f"{out} holds this batch already.")
                return read_manifest(out, root)
            found, free, labels = team.lead(lambda: _images(order, root, out, progress))
            budget = Budget.parse("--budget", order.budget, len(free))
            check_amounts(settings, strategy, budget, len(free), _TASK)
            job = _Job(order, root, found, free, labels, settings, strategy, budget, team, progress)
            picked, classes = _by_model(job, config, out, stack) if config else _by_saved(job, out, stack)
            batch = picked.batch("batch", "", _TASK, classes, order.min_score)

            def write() -> None:
                record = {"version": FORMAT_VERSION, "arguments": asked, "picked": batch.images.names}
                write_bytes(out / SELECTION_FILE, json.dumps(record | {"scores": batch.reasons}, indent=1).encode())
                write_batch(batch, out, root)

            team.lead(write)
        team.lead(lambda: shutil.rmtree(out / _WORK, ignore_errors=True))
    return batch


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
    labels = earlier_labels(order.labelled, root, progress) if order.labelled else None
    if labels is not None and labels.task != _TASK:
        raise PpalError(f"{order.labelled} is for {labels.task}; `ppal select` is for detection")
    free = scan.images.take(np.flatnonzero(~np.isin(scan.images.digests, labels.images.digests if labels else [])))
    if not free:
        which = " that are not labelled" if scan.images else ""
        raise PpalError(f"{order.images} holds no readable images{which}")
    progress.note(f"{len(free):,} images to pick from" + (f", and {len(labels):,} labelled" if labels else ""))
    return scan, free, labels


def _by_model(job: _Job, config: Config, out: Path, stack: ExitStack) -> tuple[Picked, tuple[str, ...]]:
    team, checkpoint = job.team, Path(job.order.checkpoint or "").expanduser()
    classes = checkpoint_classes(_TASK, config, checkpoint, given := parse_classes(job.order.classes))
    if given and given != classes:
        raise PpalError(f"{checkpoint} names its own classes ({some(classes)}); leave out --classes")
    tasks.set_classes(_TASK, config, classes)
    labels, settings = job.labels_of(classes), job.settings.model_copy(update={"checkpoint": checkpoint})
    learner, _ = create_learners(config, {}, settings, job.strategy, sample_for(labels, job.free), team, job.progress)
    learner.load(checkpoint)
    job.progress.note(f"Model: {learner.describe()}")
    work = out / _WORK / fingerprint(flatten(config.to_dict()), checksum(checkpoint))  # no other model's is taken up
    team.lead(lambda: stack.enter_context(locked(out / _WORK)))
    work.mkdir(exist_ok=True)
    state = State.of(job.free, no_labels(classes, _TASK), [])
    parts = learner, None, job.strategy, Ledger(work), team, job.progress
    run = Run(settings, lambda _: replace(state, labelled=labels), *parts, growing=True)
    return pick_with_model(run, 0, job.budget), classes


def _by_saved(job: _Job, out: Path, stack: ExitStack) -> tuple[Picked, tuple[str, ...]]:
    def pick() -> tuple[Picked, tuple[str, ...]]:
        order, images, known = job.order, job.found.images, set(job.found.images.names)
        if job.labels:
            outside = np.flatnonzero([name not in known for name in job.labels.images.names])
            images = Images.concat([images, job.labels.images.take(outside)])
        source = Path(order.predictions or "").expanduser()
        saved, classes = read_saved(source, images, job.found.unreadable, order.index, parse_classes(order.classes))
        labels, alone = job.labels_of(classes), Ranks(device=job.team.device)
        stack.enter_context(locked(out / _WORK))
        embedder = Embedder(job.settings, job.settings.cache(out / _WORK), alone, job.progress)
        crops = out / _WORK / fingerprint(job.settings.model_dump(include={"embedder", "embedder_options"}))
        context = Context(np.random.default_rng(job.settings.seed), device=alone.device)
        query = saved_query(saved, job.free, labels, job.strategy, embedder, crops, context, job.progress)
        picked = Picked.by(query, job.budget, job.free)
        return replace(picked, seen=on_images(saved, picked.images.names)), classes

    return job.team.lead(pick)
