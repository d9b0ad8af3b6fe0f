"""From a config to a finished run: everything is checked before any training starts."""

import re
import zlib
from collections.abc import Mapping, Set
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config

from ppal import datasets, strategies
from ppal.datasets import Dataset
from ppal.errors import PpalError, some, unknown
from ppal.files import write_bytes
from ppal.learners import Learner, ranks, tasks
from ppal.learners.engine.checkpoints import checksum
from ppal.learners.engine.configs import flatten, read_config
from ppal.learners.protocol import COLUMN_SOURCES, TASK_COLUMNS
from ppal.loop.budget import Budget
from ppal.loop.folder import CONFIG_FILE, claim, locked
from ppal.loop.initial import initial_set, restrict
from ppal.loop.ledger import Ledger
from ppal.loop.oracle import HeldOutOracle
from ppal.loop.rounds import run_rounds
from ppal.loop.run import Run
from ppal.loop.settings import Settings
from ppal.progress import Progress
from ppal.strategies import Selection, Strategy

# What may change between the sittings of one run. Files are compared by their content, so they may move.
_FREE_KEYS = re.compile(
    r"al\.(data|val_data|unlabelled|rounds|target|target_metric|checkpoint_seconds|keep_predictions|embedding_cache)$"
    r"|(work_dir|visualizer|vis_backends|log_level|log_processor|default_hooks\.logger|env_cfg)\b"
    r"|\w+_dataloader\.(num_workers|persistent_workers)$"
)


@dataclass(frozen=True)
class Outcome:
    """A run's folder, the content of its `results.json`, and all that it has labelled."""

    folder: Path
    results: dict[str, Any]
    labelled: Dataset


def run(
    config: str | None = None,
    detector: str | None = None,
    options: Mapping[str, Any] | None = None,
    work_dir: Path | None = None,
    progress: Progress | None = None,
) -> Outcome:
    """Run an experiment, or take up the one in `work_dir`. Under torchrun, every rank calls this.

    Args:
        config: an MMEngine config file.
        detector: a name such as "atss", or an MMDetection config file.
        options: overrides by dotted key, such as `{"al.data": "data/pets", "train_cfg.max_epochs": 4}`.
    """
    options = {key: str(value) if isinstance(value, Path) else value for key, value in (options or {}).items()}
    progress = progress or Progress()
    own = read_config(config) if config else Config()
    with ranks.join() as team, ExitStack() as stack:
        # The data tells the task, and the task the recipe. Only a detector's file can still name the data.
        named = "al.data" in options or own.get("al", {}).get("data") or not detector
        naming = own if named else tasks.compose("detection", own, detector, options)
        source = _settings(naming.get("al", {}), options)
        data = team.lead(lambda: datasets.load(source.data, source.val_data, source.holdout))
        data.require_usable()
        task = data.train.task
        cfg = tasks.compose(task, own, detector, options)
        settings = Settings.parse("al", cfg.al)
        strategy = strategies.create(settings.strategy, settings.strategy_options)
        _require_columns(strategy, TASK_COLUMNS[task], task)
        settings = _with_needs(settings, strategy)

        hidden = restrict(data.train, settings)
        pool, oracle = hidden.images, HeldOutOracle(hidden)
        budget = Budget.parse("--budget", settings.budget, len(pool))
        first_picks, first_labels = initial_set(pool, len(hidden.classes), settings, oracle)
        _check_amounts(settings, strategy, budget, len(pool) - len(first_labels))

        sample = first_labels.take(np.argsort(-first_labels.counts)[:8])
        learner = tasks.create_learner(cfg, options, settings, sample, team, progress)
        _check_learner(learner, strategy, settings, sample)
        folder = Path(work_dir or cfg.get("work_dir") or _default_folder(config, detector, cfg, settings)).expanduser()
        ledger = Ledger(folder)

        def begin() -> None:
            stack.enter_context(locked(folder))
            sets = {"pool": hidden.fingerprints(), "evaluation": data.val.fingerprints()}
            defaults = flatten({"al": Settings(data=Path()).model_dump(mode="json")})
            claim(ledger, {"config": _identity(cfg, settings, hidden.classes, first_picks), **sets}, defaults)
            write_bytes(folder / CONFIG_FILE, cfg.pretty_text.encode())
            if not ledger.results()["initial"]:
                ledger.record_query(0, first_picks, first_labels)

        team.lead(begin)
        sizes = f"{len(pool):,} images in the pool, {len(data.val):,} for evaluation, {len(hidden.classes)} classes"
        progress.note(f"Data: {task}, {sizes}")
        if data.problems:
            progress.note(f"{len(data.problems)} notes on the data (`ppal data check` lists them): {data.problems[0]}")
        progress.note(f"Model: {learner.describe()}")
        learner.prepare([pool, data.val.images], folder)
        running = Run(settings, pool, data.val, learner, strategy, ledger, team, progress)
        results = run_rounds(running, budget, oracle)
        return Outcome(folder, results, running.labelled(len(results["rounds"])))


def _settings(section: Mapping[str, Any], options: Mapping[str, Any]) -> Settings:
    """The settings before the task's recipe adds its own: enough to find the data."""
    config = Config({"al": dict(section)})
    config.merge_from_dict({key: value for key, value in options.items() if key.startswith("al.")})
    if not config.al.get("data"):
        raise PpalError("no data set: pass --data, or set al.data in the config")
    return Settings.parse("al", config.al)


def _with_needs(settings: Settings, strategy: Strategy) -> Settings:
    """Switch on what the strategy needs of training. Restarted each round, COD would measure the noise of seeds."""
    needs = [stage.needs for stage in strategy.stages.values()]
    addons: dict[str, Any] = {name: {} for need in needs for name in need.addons} | settings.addons
    carries_over = any(need.versus == "previous" for need in needs)
    warm_start = carries_over if settings.warm_start is None else settings.warm_start
    return settings.model_copy(update={"addons": addons, "warm_start": warm_start})


def _require_columns(strategy: Strategy, columns: Set[str], supplier: str) -> None:
    for stage in strategy.stages.values():
        if lacking := sorted(set(stage.needs.columns) - set(columns)):
            needed = some(COLUMN_SOURCES.get(column, f"the column {column!r}") for column in lacking)
            raise PpalError(f"{stage.name} needs {needed}, which {supplier} cannot supply")


def _check_amounts(settings: Settings, strategy: Strategy, budget: Budget, unlabelled: int) -> None:
    if not budget.in_boxes:
        strategy.check_size(min(unlabelled, settings.subset or unlabelled), budget.amount)
        if settings.subset and settings.subset < budget.amount:
            raise PpalError(f"al.subset={settings.subset} is smaller than the budget of {budget.amount} images")


def _check_learner(learner: Learner, strategy: Strategy, settings: Settings, sample: Dataset) -> None:
    _require_columns(strategy, learner.columns, "this model")
    if settings.target_metric and settings.target_metric not in learner.metric_names:
        raise unknown("al.target_metric", settings.target_metric, learner.metric_names)
    if settings.rounds or not settings.checkpoint:
        learner.check_training(sample)
    if settings.checkpoint:
        learner.load(settings.checkpoint)


def _identity(cfg: Config, settings: Settings, classes: tuple[str, ...], first: Selection) -> dict[str, str]:
    """The settings that make this run the run that it is, by dotted key."""
    recorded = flatten({**cfg.to_dict(), "al": settings.model_dump(mode="json"), "classes": classes})
    recorded["al.initial"] = f"{len(first)} images (checksum {zlib.crc32(ascii(first.image_ids).encode()):08x})"
    if settings.checkpoint:
        recorded["al.checkpoint"] = checksum(settings.checkpoint)
    return {key: value for key, value in recorded.items() if not _FREE_KEYS.match(key)}


def _default_folder(config: str | None, detector: str | None, cfg: Config, settings: Settings) -> Path:
    model = cfg.model.backbone if isinstance(cfg.model.get("backbone"), str) else cfg.model.type
    names = [Path(name).stem for name in (config, detector) if name] or [str(model).lower()]
    amounts = f"{str(settings.initial).rpartition('/')[2].removesuffix('.json')}+{settings.budget}".replace("%", "pct")
    frozen = ["frozen"] * bool(cfg.model.get("frozen"))
    parts = settings.data.resolve().stem, *names, *frozen, settings.strategy, amounts, f"seed{settings.seed}"
    return Path("work_dirs", re.sub(r"[^\w.+-]", "", "_".join(parts)))
