"""Checks of the strategy, the amounts and the model against each other, before anything is trained."""

from collections.abc import Set
from typing import Any

import numpy as np

from ppal import strategies
from ppal.datasets import Dataset
from ppal.errors import PpalError, some
from ppal.learners import Trainer
from ppal.learners.pretrained import check_embedder
from ppal.learners.protocol import COLUMN_SOURCES, TASK_COLUMNS
from ppal.loop.budget import Budget
from ppal.loop.settings import Settings
from ppal.strategies import Strategy
lazy from ppal.learners.engine.learner import EngineLearner


def choose_strategy(settings: Settings, task: str) -> tuple[Settings, Strategy]:
    """The strategy, and the settings with `auto` resolved and with what the strategy needs of training switched on."""
    name = strategies.resolve(settings.strategy, task)
    strategy = strategies.create(name, settings.strategy_options, task)
    require_columns(strategy, TASK_COLUMNS[task], task)
    needs = [stage.needs for stage in strategy.stages.values()]
    if any("pretrained" in need.columns for need in needs):
        check_embedder(settings)
    wanted: dict[str, Any] = {addon: {} for need in needs for addon in need.addons} | settings.addons
    carries_over = any(need.versus == "previous" for need in needs)  # restarted, COD would measure the noise of seeds
    warm_start = carries_over if settings.warm_start is None else settings.warm_start
    return settings.model_copy(update={"strategy": name, "addons": wanted, "warm_start": warm_start}), strategy


def require_columns(strategy: Strategy, columns: Set[str], supplier: str) -> None:
    supplied = {*columns, "pretrained"}
    if "pixel_entropy" not in columns:  # a segmenter has no instances
        supplied |= {"labels", "scores", "softmax"}
    supplied |= {"features", "embedding"} if supplied & {"features", "boxes"} else set()
    for stage in strategy.stages.values():
        if lacking := sorted(stage.needs.columns - supplied):
            needed = some(COLUMN_SOURCES.get(column, f"the column {column!r}") for column in lacking)
            raise PpalError(f"{stage.name} needs {needed}, which {supplier} cannot supply")


def check_amounts(settings: Settings, strategy: Strategy, budget: Budget, unlabelled: int, task: str) -> None:
    if task == "segmentation" and (budget.in_boxes or str(settings.initial).lower().endswith(("box", "boxes"))):
        raise PpalError("segmentation has no boxes to count; give amounts in images")
    if budget.in_boxes:
        return
    strategy.check_size(min(unlabelled, settings.subset or unlabelled), budget.amount)
    if settings.subset and settings.subset < budget.amount:
        raise PpalError(f"al.subset={settings.subset} is smaller than the budget of {budget.amount} images")


def check_scoring(settings: Settings, trainer: Trainer) -> None:
    if (settings.scoring.nms_pre or settings.scoring.nms_iou) and not isinstance(trainer, EngineLearner):
        raise PpalError("al.scoring.nms_pre and nms_iou need an MMDetection detector, whose NMS can be run again")


def trial_sample(labels: Dataset) -> Dataset:
    """A few images to try a config on: those with the most boxes."""
    return labels.take(np.argsort(-labels.counts)[:8])
