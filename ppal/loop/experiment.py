"""From a config to a finished run: everything is checked before any training starts."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ppal import datasets, strategies
from ppal.datasets import Dataset
from ppal.errors import PpalError, some, unknown
from ppal.files import write_bytes
from ppal.learners import Learner, ranks
from ppal.learners.detection import DetectionLearner, recipes
from ppal.learners.engine.checkpoints import checksum
from ppal.learners.engine.configs import flatten
from ppal.loop.budget import Budget
from ppal.loop.folder import CONFIG_FILE, claim, locked
from ppal.loop.initial import initial_set, restrict
from ppal.loop.ledger import Ledger
from ppal.loop.oracle import HeldOutOracle
from ppal.loop.rounds import Rounds
from ppal.loop.settings import Settings
from ppal.progress import Progress

# What may change between the sittings of one run. Files are compared by their content, so they may move.
_FREE_KEYS = re.compile(
    r"al\.(data|val_data|unlabelled|rounds|target|target_metric|checkpoint_seconds|keep_predictions)$"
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
        detector: one of `recipes.DETECTORS`, or an MMDetection config file.
        options: overrides by dotted key, such as `{"al.data": "data/pets", "train_cfg.max_epochs": 4}`.
    """
    options, progress = options or {}, progress or Progress()
    cfg = recipes.compose(config, detector, options)
    settings = Settings.parse(cfg.get("al", {}))
    strategy = strategies.create(settings.strategy, settings.strategy_options)
    folder = Path(work_dir or cfg.get("work_dir") or _default_folder(config, detector, settings)).expanduser()

    with ranks.join() as team, ExitStack() as stack:
        data = team.lead(lambda: datasets.load(settings.data, settings.val_data, settings.holdout))
        data.require_usable()
        hidden = restrict(data.train, settings)
        pool, classes, oracle = hidden.images, hidden.classes, HeldOutOracle(hidden)
        budget = Budget.parse("--budget", settings.budget, len(pool))
        first_picks, first_labels = initial_set(pool, len(classes), settings, oracle)
        if not budget.in_boxes:
            strategy.check_size(len(pool) - len(first_labels), budget.amount)

        recipes.fit_classes(cfg, classes, count_is_stated=any(key.endswith("num_classes") for key in options))
        sample = first_labels.take(np.argsort(-first_labels.counts)[:8])
        learner = DetectionLearner(cfg, settings, classes, sample.images, team, progress)
        _check_fit(learner, strategy, settings)
        if settings.rounds or not settings.checkpoint:
            learner.check_training(sample)
        recorded = flatten({**cfg.to_dict(), "al": settings.model_dump(mode="json"), "classes": classes})
        recorded["al.initial"] = f"{len(first_labels)} images ({some(first_picks.image_ids, 2)})"
        if settings.checkpoint:
            learner.load(settings.checkpoint)
            recorded["al.checkpoint"] = checksum(settings.checkpoint)
        ledger = Ledger(folder)

        def begin() -> None:
            stack.enter_context(locked(folder))
            kept = {key: value for key, value in recorded.items() if not _FREE_KEYS.match(key)}
            claim(ledger, {"config": kept, "pool": hidden.fingerprints(), "evaluation": data.val.fingerprints()})
            write_bytes(folder / CONFIG_FILE, cfg.pretty_text.encode())
            begun = ledger.results()["initial"]
            if not begun:
                ledger.record_query(0, first_picks, first_labels)
            elif begun != first_picks.image_ids:
                raise PpalError(f"{folder} began with other images: {some(set(begun) ^ set(first_picks.image_ids))}")

        team.lead(begin)
        progress.note(
            f"Data: {len(pool):,} images in the pool, {len(data.val):,} for evaluation, {len(classes)} classes"
        )
        if data.problems:
            progress.note(
                f"Mended {len(data.problems)} faults (`ppal data check` lists them), such as {data.problems[0]}"
            )
        progress.note(f"Model: {learner.describe()}")
        results = Rounds(settings, pool, data.val, budget, learner, strategy, oracle, ledger, team, progress).run()
        return Outcome(folder, results, team.lead(lambda: ledger.labelled(pool, classes, len(results["rounds"]))))


def _check_fit(learner: Learner, strategy: strategies.Strategy, settings: Settings) -> None:
    for stage in strategy.stages.values():
        if lacking := set(stage.needs.columns) - set(learner.columns):
            raise PpalError(f"{stage.name} needs {some(sorted(lacking))}, which this model cannot supply")
    if settings.target_metric and settings.target_metric not in learner.metric_names:
        raise unknown("al.target_metric", settings.target_metric, learner.metric_names)


def _default_folder(config: str | None, detector: str | None, settings: Settings) -> Path:
    models = [Path(name).stem for name in (config, detector) if name] or [recipes.DEFAULT_DETECTOR]
    amounts = f"{str(settings.initial).rpartition('/')[2].removesuffix('.json')}+{settings.budget}".replace("%", "pct")
    parts = settings.data.resolve().stem, *models, settings.strategy, amounts, f"seed{settings.seed}"
    return Path("work_dirs", re.sub(r"[^\w.+-]", "", "_".join(parts)))
