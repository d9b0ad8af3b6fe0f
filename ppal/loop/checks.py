"""The strategy and the learners of a config, checked against each other before anything is trained."""

from collections.abc import Mapping, Set
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
from mmengine.config import Config

from ppal import strategies
from ppal.datasets import Dataset
from ppal.errors import PpalError, some
from ppal.learners import Learner, addons, tasks
from ppal.learners.pretrained import check_embedder
from ppal.learners.protocol import COLUMN_SOURCES, TASK_COLUMNS
from ppal.learners.ranks import Ranks
from ppal.loop.budget import Budget
from ppal.loop.settings import Settings
from ppal.loop.state import UNKNOWN_CLASS
from ppal.progress import Progress
from ppal.strategies import Strategy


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
    for stage in strategy.stages.values():
        if lacking := sorted(set(stage.needs.columns) - {*columns, "pretrained"}):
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


def create_learners(
    config: Config,
    options: Mapping[str, Any],
    settings: Settings,
    strategy: Strategy,
    sample: Dataset,
    ranks: Ranks,
    progress: Progress,
) -> tuple[Learner, Learner | None]:
    """The learner that is evaluated, and for an open-set add-on another, with one more class, for the queries."""
    plain = {name: arguments for name, arguments in settings.addons.items() if name not in addons.OPEN_SET}
    own = settings.model_copy(update={"addons": plain})
    learner, querier = tasks.create_learner(config, options, own, sample, ranks, progress), None
    if plain != settings.addons:
        open_config = deepcopy(config)
        wider = replace(sample, classes=(*sample.classes, UNKNOWN_CLASS))
        tasks.set_classes(sample.task, open_config, wider.classes)
        querier = tasks.create_learner(open_config, options, settings, wider, ranks, progress)
    require_columns(strategy, (querier or learner).columns, "this model")
    return learner, querier


def trial_sample(labels: Dataset) -> Dataset:
    """A few images to try a config on: those with the most boxes."""
    return labels.take(np.argsort(-labels.counts)[:8])
