"""Spending one round's budget."""

from collections.abc import Callable, Sequence

import numpy as np

from ppal.arrays import Floats
from ppal.datasets import Dataset, Images
from ppal.datasets.decoding import undecodable
from ppal.errors import some
from ppal.loop.budget import Budget
from ppal.predictions import Pool, Predictions
from ppal.predictions.pools import rows_of
from ppal.progress import Progress
from ppal.strategies import Context, Selection, Strategy


def as_predictions(labels: Dataset) -> Predictions:
    """Labels in the form that strategies read, without the ignored boxes."""
    columns = labels.counts, labels.labels, np.ones(len(labels.labels))
    table = Predictions(labels.images.names, *columns, boxes=labels.boxes, num_classes=len(labels.classes))
    return table.where(~labels.ignored)


class Query:
    """A strategy before its pools, one for each stage. It picks among `images`, and never one that cannot be decoded.

    With `decoded`, the pools come from a pass over the images, so those that they lack are the undecodable ones.
    Otherwise each pick is tried.
    """

    def __init__(
        self,
        strategy: Strategy,
        pools: Sequence[Pool],
        context: Context,
        images: Images,
        progress: Progress,
        decoded: bool = False,
    ) -> None:
        self._strategy, self._pools, self._context = strategy, pools, context
        self._images, self._progress, self._decoded = images, progress, decoded
        rows = rows_of(pools[0], images.names)
        self._free = np.zeros(len(pools[0]), bool)
        self._free[rows[rows >= 0]] = True
        self.unreadable: list[str] = []
        self._pass_over([images.names[row] for row in np.flatnonzero(rows < 0)])

    def plan(self, budget: Budget) -> Selection:
        """Picks for an oracle that answers later. A budget in boxes is spent on expected counts."""
        return self._pick(budget.amount, self._expected_boxes() if budget.in_boxes else None)

    def spend(self, budget: Budget, label: Callable[[Sequence[str | int]], Dataset]) -> Selection:
        """Picks for an oracle that can `label` them at once.

        A budget in boxes is planned on expected counts and charged on true ones: the picks are labelled in order until
        it is spent, so the last image may overrun it. If they run out first, the remainder is planned again.
        """
        if not budget.in_boxes or not self._free.any():
            return self._pick(budget.amount, None)
        expected, plans = self._expected_boxes(), []
        spent, foreseen = 0, 0.0
        while spent < budget.amount:
            costs = expected * (spent + 1) / (foreseen + 1)  # corrected by the answers so far
            plan, kept = self._pick(budget.amount - spent, costs), 0
            if not plan:
                break
            while kept < len(plan) and spent < budget.amount:
                answer = label([plan.image_ids[kept]])
                spent += len(answer.labels) if len(answer) else 1  # the answer "unknown" is paid for too
                kept += 1
            plans.append(Selection(plan.image_ids[:kept], {name: all_[:kept] for name, all_ in plan.scores.items()}))
            rows = rows_of(self._pools[0], list(map(str, plans[-1].image_ids)))
            self._free[rows], foreseen = False, foreseen + float(expected[rows].sum())
        scores = {name: np.concatenate([one.scores[name] for one in plans]) for name in (plans or [plan])[0].scores}
        return Selection([name for one in plans for name in one.image_ids], scores)

    def _pick(self, amount: int, costs: Floats | None) -> Selection:
        pool, capped = self._pools[0], None if costs is None else costs.clip(max=amount)
        while True:
            among = np.flatnonzero(self._free)
            picks = self._strategy.select(pool, amount, self._context, capped, among, self._pools[-1])
            names = list(map(str, picks.image_ids))
            failed = [] if self._decoded else undecodable(self._images.take(self._images.named(names)))
            if not failed:
                break
            self._free[rows_of(pool, failed)] = False
            self._pass_over(failed)
        expected = {} if costs is None else {"expected_boxes": costs[rows_of(pool, names)]}
        return Selection(picks.image_ids, picks.scores | expected)

    def _pass_over(self, names: list[str]) -> None:
        if names:
            self.unreadable += names
            self._progress.note(f"Passed over, since they cannot be decoded: {some(names)}")

    def _expected_boxes(self) -> Floats:
        """Each image's summed scores, scaled to the labelled images' mean count if there are any, and at least 1."""
        mass = np.concatenate([shard.sum_per_image(shard.scores) for shard in self._pools[0].shards()])
        truth = self._context.truth
        if not truth:
            return np.maximum(1, mass)
        usual = truth.counts.mean()
        return np.maximum(1, usual * mass / mass.mean() if mass.any() else np.full(len(mass), usual))
