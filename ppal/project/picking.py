"""One batch for people to label: the picks, and a model's suggestions for them."""

import hashlib
from dataclasses import dataclass

import numpy as np
import torch
from torchvision.ops import batched_nms

from ppal import strategies
from ppal.arrays import owners
from ppal.datasets import Images
from ppal.errors import PpalError
from ppal.labeling import Batch
from ppal.learners import Request
from ppal.loop.budget import Budget
from ppal.loop.checks import choose_strategy
from ppal.loop.evidence import gather
from ppal.loop.ledger import reasons
from ppal.loop.models import Models
from ppal.loop.queries import Query
from ppal.loop.run import Run
from ppal.loop.settings import Settings
from ppal.predictions import Predictions, Shards
from ppal.predictions.pools import on_images
from ppal.strategies import Selection, Strategy
from ppal.strategies.medoids import MedoidSelector

_SAME_OBJECT_IOU = 0.8


@dataclass(frozen=True)
class Picked:
    picks: Selection
    images: Images
    unreadable: Images
    seen: Predictions | None = None  # what the model sees in `images`

    @classmethod
    def by(cls, query: Query, budget: Budget, pool: Images) -> Picked:
        picks = query.plan(budget)
        if not picks:
            raise PpalError("no image that can be decoded is left to pick")
        images, unreadable = (pool.take(pool.named([*map(str, ids)])) for ids in (picks.image_ids, query.unreadable))
        return cls(picks, images, unreadable)

    def batch(self, title: str, salt: str, task: str, classes: tuple[str, ...], min_score: float) -> Batch:
        """Its name ends in a hash, so that no other project's answers can be taken for its own."""
        name = f"{title}-{hashlib.sha256(ascii([salt, self.images.names]).encode()).hexdigest()[:8]}"
        seen = self.seen if self.seen and (task != "detection" or "boxes" in self.seen) else None
        seen = seen or Predictions.empty(self.images.names, len(classes))
        return Batch(name, task, classes, self.images, _suggestions(seen, len(classes), min_score), reasons(self.picks))


def strategy_for_people(settings: Settings, task: str) -> tuple[Settings, Strategy]:
    """As in a run, but a medoid selector keeps away from what is labelled, which the published method does not."""
    selector = strategies.create(settings.strategy, settings.strategy_options, task).selector
    if isinstance(selector, MedoidSelector):
        own = {"avoid_labelled": True} | settings.strategy_options.get(selector.name, {})
        settings = settings.model_copy(update={"strategy_options": settings.strategy_options | {selector.name: own}})
    return choose_strategy(settings, task)


def pick_with_model(run: Run, number: int, budget: Budget) -> Picked:
    """Round `number`'s query, with its model's predictions on the picks. All ranks call this."""
    evidence = gather(run, number)
    with run.timed(number, "select"), run.progress.task("select", 1) as show:
        picked = run.ranks.lead(lambda: Picked.by(evidence.query(), budget, evidence.images))
        show(1)
    models, request = Models(run), {"all": Request(run.learner.truth_columns)}
    models.load(models.get(number))
    paths = run.predict(picked.images, request, run.folder(number) / "predictions/batch")["all"]
    seen = run.ranks.lead(lambda: on_images(Shards(paths), picked.images.names))
    return Picked(picked.picks, picked.images, picked.unreadable, seen)


def _suggestions(seen: Predictions, num_classes: int, min_score: float) -> Predictions:
    """The sure instances. Where a detector gives one object several classes, only the best is kept."""
    sure = seen.only({"boxes"}).where(seen.scores >= min_score)
    if sure.boxes is not None:
        columns = map(torch.tensor, (sure.boxes, sure.scores, owners(sure.counts)))
        kept = np.isin(np.arange(len(sure.labels)), batched_nms(*columns, _SAME_OBJECT_IOU).numpy())
        sure = sure.where(kept & (sure.boxes[:, 2:] > sure.boxes[:, :2]).all(1))
    return Predictions(sure.image_ids, sure.counts, sure.labels, sure.scores, boxes=sure.boxes, num_classes=num_classes)
