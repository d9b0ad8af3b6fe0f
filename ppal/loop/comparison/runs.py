"""A worker's two jobs: to check one run of a comparison, and to make it."""

import gc
import re
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from ppal.errors import PpalError, unknown
from ppal.files import atomic
from ppal.learners.addons import OPEN_SET
from ppal.learners.engine.configs import read_config, users_modules
from ppal.learners.protocol import MODEL_FILE, SNAPSHOT_FILE
from ppal.loop import experiment
from ppal.loop.comparison.layout import CACHE_FOLDER, Comparison, run_folder
from ppal.loop.folder import claim, locked
from ppal.loop.ledger import LEDGER_FILE, Ledger
from ppal.progress import Progress
from ppal.strategies import Selection

# Settings that leave the first model as it is. An open-set add-on trains a second model, for the queries alone.
_LATER_KEYS = re.compile(
    r"al\.(strategy|strategy_options|budget|subset|warm_start|scoring)\b"
    rf"|al\.addons($|\.({'|'.join(map(re.escape, OPEN_SET))})($|\.))"
)


@dataclass
class Checked(Progress):
    """What the schedule must know of a strategy's runs. Those with one `recipe` and seed have one first model."""

    rounds: int = 0
    recipe: dict[str, str] = field(default_factory=dict)
    first_files: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)

    def note(self, message: str) -> None:
        self.notes.append(message)


class _Passed(Exception):
    pass


class _Follower(Ledger):
    def start_like(self, other: Ledger) -> bool:
        """Take another run's initial set if this has none, and say whether the two now agree.

        Equal settings would not ensure that: an initial strategy may train, and GPU kernels are not deterministic.
        """
        own, theirs = self.results()["initial"], other.results()["initial"]
        if not own:
            with self._transaction() as db:
                self._add_picks(db, 0, Selection(theirs, {}))
                self._add_entries(db, 0, other.entries(0))
        return own in ([], theirs)


def check(comparison: Comparison, label: str, seed: int) -> Checked:
    """Raise what the run would raise before it trains, and change nothing in its folder but an old format."""
    found, ledger = Checked(), Ledger(run_folder(comparison.folder, label, seed))

    def look(plan: experiment.Plan) -> None:
        if comparison.metric and comparison.metric not in plan.metric_names:
            raise unknown("metric", comparison.metric, plan.metric_names)
        if ledger.path.exists() and ledger.setup():
            claim(ledger, plan.setup, plan.defaults)
        found.rounds, found.first_files = plan.settings.rounds, _first_files(plan)
        found.recipe = _first_training(plan.setup)[0] | {"al.seed": "any", "al.initial": str(plan.settings.initial)}
        raise _Passed

    with suppress(_Passed):
        _run(comparison, label, seed, {}, found, look)
    return found


def make(comparison: Comparison, label: str, seed: int, options: Mapping[str, Any], progress: Progress) -> None:
    """Make or resume the run, with another strategy's first model if that was trained as its own would be."""
    folder = run_folder(comparison.folder, label, seed)

    def adopt(plan: experiment.Plan) -> None:
        ledger, files = _Follower(folder), _first_files(plan)
        with locked(folder):
            claim(ledger, plan.setup, plan.defaults)
            if not files or ledger.results()["rounds"] or (folder / "round-0" / MODEL_FILE).exists():
                return
            others = (path.parent for path in sorted(comparison.folder.glob(f"*/{folder.name}/{LEDGER_FILE}")))
            source = next((other for other in others if _has_first_model(other, plan)), None)
            if source and ledger.start_like(Ledger(source)):
                for name in files:
                    with atomic(folder / "round-0" / name) as scratch:
                        shutil.copyfile(source / "round-0" / name, scratch)

    progress.note(f"\n{label}, seed {seed}")
    _run(comparison, label, seed, options, progress, adopt)


@users_modules()
def _run(
    comparison: Comparison,
    label: str,
    seed: int,
    options: Mapping[str, Any],
    progress: Progress,
    checked: Callable[[experiment.Plan], None],
) -> None:
    own = read_config(comparison.config).get("al", {}) if comparison.config else {}
    cache = {"al.embedding_cache": own.get("embedding_cache") or comparison.folder / CACHE_FOLDER}
    options = cache | comparison.options_of(label, seed) | dict(options)
    folder = run_folder(comparison.folder, label, seed)
    peers = [path.parent for path in sorted(comparison.folder.glob(f"*/seed-*/{LEDGER_FILE}"))]
    try:
        experiment.run(comparison.config, comparison.detector, options, folder, progress, checked, peers)
    finally:
        if torch.cuda.is_initialized():  # other workers may need this GPU's memory
            gc.collect()  # a Runner and its model refer to each other
            torch.cuda.empty_cache()


def _first_files(plan: experiment.Plan) -> tuple[str, ...]:
    """What the first training writes. The model is last, since it marks the training as done."""
    snapshot = any(stage.needs.versus == "snapshot" for stage in plan.strategy.stages.values())
    return () if plan.settings.checkpoint else (SNAPSHOT_FILE,) * snapshot + (MODEL_FILE,)


def _first_training(setup: Mapping[str, Mapping[str, Any]]) -> tuple[dict[str, str], Mapping[str, Any]]:
    """All that decides the first model: the settings and the data."""
    return {key: value for key, value in setup["config"].items() if not _LATER_KEYS.match(key)}, setup["pool"]


def _has_first_model(other: Path, plan: experiment.Plan) -> bool:
    if not all((other / "round-0" / name).exists() for name in _first_files(plan)):
        return False
    with suppress(PpalError):  # another run's damaged ledger is no fault of this one
        return _first_training(Ledger(other).setup()) == _first_training(plan.setup)
    return False
