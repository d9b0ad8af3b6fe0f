"""Spending one round's budget."""

import numpy as np

from ppal.arrays import Floats
from ppal.datasets import Dataset
from ppal.loop.budget import Budget
from ppal.loop.oracle import Oracle
from ppal.predictions import Pool, Predictions
from ppal.strategies import Context, Selection, Strategy


def as_predictions(labels: Dataset) -> Predictions:
    """Labels in the form that strategies read, without the ignored boxes."""
    columns = labels.counts, labels.labels, np.ones(len(labels.labels))
    table = Predictions(labels.images.names, *columns, boxes=labels.boxes, num_classes=len(labels.classes))
    return table.where(~labels.ignored)


def spend(
    budget: Budget, strategy: Strategy, pool: Pool, selector_pool: Pool, context: Context, oracle: Oracle
) -> tuple[Selection, Dataset]:
    """Pick images and have them labelled.

    A budget in boxes is planned on expected counts and charged on true ones: the picks are labelled in order until it
    is spent, so the last image may overrun it. If they run out first, the remainder is planned again.
    """
    if not budget.in_boxes:
        picks = strategy.select(pool, budget.amount, context, selector_pool=selector_pool)
        return picks, oracle.label([str(name) for name in picks.image_ids])

    expected = _expected_boxes(pool, context.truth)
    row_of = {name: row for row, name in enumerate(pool.image_ids)}
    free = np.ones(len(pool), bool)
    plans: list[Selection] = []
    answers: list[Dataset] = []
    spent = 0
    while spent < budget.amount and free.any():
        left = budget.amount - spent
        costs = expected * (spent + 1) / (expected[~free].sum() + 1)  # corrected by the answers so far
        plan = strategy.select(pool, left, context, costs.clip(max=left), np.flatnonzero(free), selector_pool)
        answer = oracle.label([str(name) for name in plan.image_ids])
        kept = min(len(plan), int(np.searchsorted(np.cumsum(answer.counts), left)) + 1)
        rows = [row_of[name] for name in plan.image_ids[:kept]]
        scores = {name: column[:kept] for name, column in plan.scores.items()} | {"expected_boxes": costs[rows]}
        plans.append(Selection(plan.image_ids[:kept], scores))
        answers.append(answer.take(np.arange(kept)))
        free[rows] = False
        spent += len(answers[-1].labels)
    joined = {name: np.concatenate([plan.scores[name] for plan in plans]) for name in plans[0].scores}
    return Selection([name for plan in plans for name in plan.image_ids], joined), Dataset.concat(answers)


def _expected_boxes(pool: Pool, truth: Predictions | None) -> Floats:
    """Each image's summed scores, scaled to the labelled images' mean count, and at least 1."""
    mass = np.concatenate([shard.sum_per_image(shard.scores) for shard in pool.shards()])
    usual = truth.counts.mean() if truth else 1.0
    return np.maximum(1, usual * mass / mass.mean() if mass.any() else np.full(len(pool), usual))
