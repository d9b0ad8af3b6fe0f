"""People as the oracle: the picks leave as a batch, with the model's suggestions, and are answered later."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torchvision.ops import batched_nms

from ppal import strategies
from ppal.arrays import owners
from ppal.datasets import Images
from ppal.labeling import Batch
from ppal.loop.budget import Budget
from ppal.loop.checks import choose_strategy
from ppal.loop.ledger import reasons
from ppal.loop.queries import Query
from ppal.loop.round import Round
from ppal.loop.settings import Settings
from ppal.predictions import Predictions
from ppal.predictions.pools import on_images
from ppal.strategies import Selection, Strategy
from ppal.strategies.medoids import MedoidSelector

_SAME_OBJECT_IOU = 0.8


@dataclass(frozen=True)
class Picked:
    picks: Selection
    images: Images
    unreadable: Images
    seen: Predictions | None  # what the model sees in `images`

    def batch(
        self, title: str, salt: str, task: str, classes: tuple[str, ...], known: Sequence[str | None], min_score: float
    ) -> Batch:
        """Its name ends in a hash, so that no other project's answers can be taken for its own.

        `known` says which of `classes` each of the model's is.
        """
        name = f"{title}-{hashlib.sha256(ascii([salt, self.images.names]).encode()).hexdigest()[:8]}"
        suggestions = Predictions.empty(self.images.names, len(classes))
        if self.seen and self.seen.image_ids == self.images.names and (task != "detection" or "boxes" in self.seen):
            numbers = np.array([classes.index(one) if one in classes else -1 for one in known], np.int64)
            suggestions = _suggestions(self.seen, numbers, len(classes), min_score)
        return Batch(name, task, classes, self.images, suggestions, reasons(self.picks))


class People:
    """`send` writes the batch, on the first rank. What it returns is `sent` on all of them."""

    def __init__(self, pool: Images, send: Callable[[Picked], Batch]) -> None:
        self._pool, self._send = pool, send
        self._unreadable: list[str] = []
        self.sent: Batch | None = None

    def has_answered(self, round: Round) -> bool:
        """One model may pick any number of batches."""
        return False

    def choose(self, query: Query, budget: Budget) -> Selection:
        picks, self._unreadable = query.plan(budget), query.unreadable
        return picks

    def ask(self, round: Round, picks: Selection) -> None:
        images = self._named(picks.image_ids)
        table = round.predict(images, "batch")
        self.sent = round.session.ranks.lead(lambda: self.send(picks, on_images(table(), images.names)))

    def send(self, picks: Selection, seen: Predictions | None = None) -> Batch:
        return self._send(Picked(picks, self._named(picks.image_ids), self._named(self._unreadable), seen))

    def _named(self, names: Sequence[str | int]) -> Images:
        return self._pool.take(self._pool.named([*map(str, names)]))


def strategy_for_people(settings: Settings, task: str) -> tuple[Settings, Strategy]:
    """As in a run, but a medoid selector keeps away from what is labelled, which the published method does not."""
    selector = strategies.create(settings.strategy, settings.strategy_options, task).selector
    if isinstance(selector, MedoidSelector):
        own = {"avoid_labelled": True} | settings.strategy_options.get(selector.name, {})
        settings = settings.model_copy(update={"strategy_options": settings.strategy_options | {selector.name: own}})
    return choose_strategy(settings, task)


def _suggestions(seen: Predictions, numbers: np.ndarray, num_classes: int, min_score: float) -> Predictions:
    """The sure instances. Where a detector gives one object several classes, only the best is kept."""
    sure = seen.only({"boxes"}).where((seen.scores >= min_score) & (numbers[seen.labels] >= 0))
    if sure.boxes is not None:
        columns = map(torch.tensor, (sure.boxes, sure.scores, owners(sure.counts)))
        kept = np.isin(np.arange(len(sure.labels)), batched_nms(*columns, _SAME_OBJECT_IOU).numpy())
        sure = sure.where(kept & (sure.boxes[:, 2:] > sure.boxes[:, :2]).all(1))
    labels = numbers[sure.labels]
    return Predictions(sure.image_ids, sure.counts, labels, sure.scores, boxes=sure.boxes, num_classes=num_classes)
