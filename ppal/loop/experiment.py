"""From a config to a finished run: everything is checked before any training starts."""

import os
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ppal import datasets
from ppal.datasets import Images
from ppal.errors import PpalError, unknown
from ppal.files import write_bytes
from ppal.learners import ranks, registry
from ppal.learners.engine.checkpoints import checksum
from ppal.learners.engine.configs import config_text, flatten, read_config, users_modules, with_options
from ppal.learners.saved import SavedPredictions
from ppal.loop.budget import Budget
from ppal.loop.checks import check_amounts, choose_strategy, trial_sample
from ppal.loop.folder import CONFIG_FILE, claim, locked
from ppal.loop.initial import chosen_set, drawn_set, restrict
from ppal.loop.ledger import FORMAT_VERSION, Ledger
from ppal.loop.open_set import known_classes, only_classes
from ppal.loop.oracle import HeldOutOracle
from ppal.loop.outcome import Outcome
from ppal.loop.round import Round
from ppal.loop.session import Session
from ppal.loop.settings import FREE_KEYS, Settings
from ppal.loop.state import State
from ppal.loop.upgrade import kept_split, upgrade, with_split
from ppal.progress import Progress
from ppal.strategies import Selection, Strategy


@dataclass(frozen=True)
class Plan:
    """An experiment that has passed its checks. `setup` and `defaults` are what it claims its folder with."""

    settings: Settings
    strategy: Strategy
    setup: Mapping[str, Mapping[str, Any]]
    defaults: Mapping[str, str]
    metric_names: Sequence[str]


@users_modules()
def run(
    config: str | None = None,
    detector: str | None = None,
    options: Mapping[str, Any] | None = None,
    work_dir: Path | None = None,
    progress: Progress | None = None,
    checked: Callable[[Plan], None] = lambda plan: None,
    peers: Sequence[Path] = (),
) -> Outcome:
    """Run an experiment, or take up the one in `work_dir`. Under torchrun, every rank calls this.

    Args:
        config: an MMEngine config file.
        detector: a name such as "atss", or an MMDetection config file.
        options: overrides by dotted key, such as `{"al.data": "data/pets", "train_cfg.max_epochs": 4}`.
        checked: called on the first rank once all is checked, before the folder is touched.
        peers: the folders of the runs that this one is compared with, and must share its hold-out with.
    """
    options = {key: str(value) if isinstance(value, Path) else value for key, value in (options or {}).items()}
    progress = progress or Progress()
    own = read_config(config) if config else Config()
    with ranks.join() as team, ExitStack() as stack:
        # The data tells the task, and the task the recipe. Only a detector's file can still name the data.
        named = "al.data" in options or own.get("al", {}).get("data") or not detector
        naming = own if named else registry.compose("detection", own, detector, options)
        source = _settings(naming.get("al", {}), options)
        data = team.lead(lambda: datasets.load(source.data, source.val_data, source.holdout, source.ignore, progress))
        data.require_usable()
        task = data.train.task
        cfg = registry.compose(task, own, detector, options)
        settings = Settings.parse("al", cfg.al)
        folder = Path(work_dir or cfg.get("work_dir") or _default_folder(config, detector, cfg, settings)).expanduser()
        ledger = Ledger(folder)
        if "strategy" not in cfg.al and team.lead(ledger.path.exists):  # a run keeps the default that it began with
            began = team.lead(lambda: ledger.setup().get("config", {}).get("al.strategy", settings.strategy))
            settings = settings.model_copy(update={"strategy": began})
        settings, strategy = choose_strategy(settings, task)

        if split := team.lead(lambda: kept_split(data, [ledger, *map(Ledger, peers)], progress)):
            data = with_split(data, split)
        whole = restrict(data.train, settings)
        pool, hidden, val = whole.images, whole, data.val
        if settings.known is not None:
            hidden, val = (only_classes(part, known_classes(settings.known, whole)) for part in (whole, val))
            if not (len(hidden) and len(val)):
                raise PpalError("the known classes need images both in the pool and in the evaluation data")
        oracle, budget = HeldOutOracle(hidden), Budget.parse("--budget", settings.budget, len(pool))
        first = team.lead(lambda: drawn_set(hidden.images, len(hidden.classes), settings, oracle, progress))
        check_amounts(settings, strategy, budget, len(pool) - len(first), task)
        for key, value in options.items():
            if key.endswith("num_classes") and value != len(hidden.classes):
                raise PpalError(f"{key}={value}, but the data has {len(hidden.classes)} classes")

        def state(number: int) -> State:
            return State.of(pool, *team.lead(lambda: ledger.labelled(pool, val, number)))

        sample, saved = trial_sample(oracle.label(first.image_ids)), None
        if settings.predictions:
            images = Images.concat([data.train.images, data.val.images])
            saved = SavedPredictions(settings.predictions, images, hidden.classes, settings.index, (), progress)
        session = Session.checked(cfg, settings, strategy, sample, ledger, state, team, progress, saved)
        trainer = session.trainer
        if settings.target_metric and settings.target_metric not in trainer.metric_names:
            raise unknown("al.target_metric", settings.target_metric, trainer.metric_names)
        if settings.rounds or not settings.checkpoint:
            trainer.check_training(sample)

        def begin() -> bool:
            setup: dict[str, Any] = {"config": _identity(cfg, settings, hidden.classes, first)}
            setup |= {"pool": whole.fingerprints(), "evaluation": val.fingerprints()}
            defaults = flatten({"al": Settings().model_dump(mode="json")})
            began = ledger.setup("config").get("config", {}) if ledger.path.exists() else {}
            if split and began.get("al.initial", "").startswith(f"{len(first)} "):
                setup["config"]["al.initial"] = began["al.initial"]  # drawn from the pool as it was before its mending
            if began and ledger.version() < FORMAT_VERSION:
                with locked(folder):
                    claim(ledger, {"config": setup["config"]}, defaults)
                    upgrade(ledger, setup, [data.drawn_from or whole, val], split, progress)
            checked(Plan(settings, strategy, setup, defaults, trainer.metric_names))
            stack.enter_context(locked(folder))
            claim(ledger, setup, defaults)
            if split:
                ledger.record_setup({"split": vars(split)})
            if settings.known is not None:
                ledger.record_setup({"open_set": {"known_images": len(hidden)}})
            for key in {"data", "val_data"} & {key for key, value in cfg.al.items() if value}:
                cfg.al[key] = os.path.abspath(Path(cfg.al[key]).expanduser())  # noqa: PTH100  (links stay as they are)
            write_bytes(folder / CONFIG_FILE, config_text(cfg).encode())
            return bool(ledger.results()["initial"])

        begun = team.lead(begin)
        sizes = f"{len(pool):,} images in the pool, {len(val):,} for evaluation, {len(hidden.classes)} classes"
        progress.note(f"Data: {task}, {sizes}")
        if data.problems:
            progress.note(f"{len(data.problems)} notes on the data (`ppal data check` lists them): {data.problems[0]}")
        progress.note(f"Model: {trainer.describe()}")
        if not begun:
            if settings.initial_strategy != "random":
                first = chosen_set(hidden.images, len(hidden.classes), settings, oracle, folder, team, progress)
            team.lead(lambda: ledger.record_query(0, first, oracle.label(first.image_ids)))
        for one in filter(None, (trainer, session.querier)):
            one.prepare([pool, val.images], folder)

        for number in count():
            last = number >= settings.rounds
            reason = Round(session, number).play(oracle, None if last else budget, val)
            results = team.lead(ledger.publish)
            session.remove_predictions(number)
            if reason or last:
                progress.note(f"Finished: {reason or f'{number} of {settings.rounds} queries made'}.")
                break
        return Outcome(folder, results, state(len(results["rounds"])).labelled)


def _settings(section: Mapping[str, Any], options: Mapping[str, Any]) -> Settings:
    """The settings before the task's recipe adds its own: enough to find the data."""
    config = with_options(Config({"al": dict(section)}), {k: v for k, v in options.items() if k.startswith("al.")})
    if not config.al.get("data"):
        raise PpalError("no data set: pass --data, or set al.data in the config")
    return Settings.parse("al", config.al)


def _identity(cfg: Config, settings: Settings, classes: tuple[str, ...], first: Selection) -> dict[str, str]:
    """The settings that make this run the run that it is, by dotted key."""
    recorded = flatten({**cfg.to_dict(), "al": settings.model_dump(mode="json"), "classes": classes})
    recorded["al.initial"] = f"{len(first)} images (checksum {zlib.crc32(ascii(first.image_ids).encode()):08x})"
    if settings.checkpoint:
        recorded["al.checkpoint"] = checksum(settings.checkpoint)
    return {key: value for key, value in recorded.items() if not FREE_KEYS.match(key)}


def _default_folder(config: str | None, detector: str | None, cfg: Config, settings: Settings) -> Path:
    section = cfg.get("model", {})
    model = section["backbone"] if isinstance(section.get("backbone"), str) else section.get("type", cfg.get("family"))
    names = [Path(name).stem for name in (config, detector) if name] or [str(model).lower()]
    amounts = f"{str(settings.initial).rpartition('/')[2].removesuffix('.json')}+{settings.budget}"
    modes = ["frozen"] * bool(section.get("frozen")) + [f"known-{settings.known}"] * (settings.known is not None)
    modes += [f"from-{settings.initial_strategy}"] * (settings.initial_strategy != "random")
    parts = settings.data.resolve().stem, *names, *modes, settings.strategy, amounts, f"seed{settings.seed}"
    return Path("work_dirs", re.sub(r"[^\w.+-]", "", "_".join(parts).replace("%", "pct")))
