"""One round of training on MMEngine's Runner."""

import logging
import uuid
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.hooks import Hook
from mmengine.logging import MMLogger
from mmengine.model import MMDistributedDataParallel, convert_sync_batchnorm, revert_sync_batchnorm
from mmengine.optim import build_optim_wrapper
from mmengine.runner import Runner, load_state_dict
from torch import nn
from torch.utils.data import DataLoader

from ppal.arrays import Ints
from ppal.files import atomic
from ppal.learners.engine.checkpoints import read_checkpoint
from ppal.learners.engine.hooks import FiniteLossHook, ProgressHook, ResumePointHook, StepSeedHook, bare_model, diverged
from ppal.learners.engine.optimizer import streamline
from ppal.learners.engine.sampling import SeededDataset, SeededSampler
from ppal.learners.protocol import MODEL_FILE, LearnerSettings
from ppal.learners.ranks import Ranks
from ppal.predictions.checks import checked_count
from ppal.progress import Progress

RESUME_FILE = "resume.pth"


def quiet(logger: MMLogger) -> MMLogger:
    """Leave the terminal to the progress bars. The log file still gets everything."""
    logger.handlers[0].setLevel(logging.ERROR)
    return logger


class RoundRunner(Runner):
    """A Runner that works on CPU ranks too, and whose checkpoints are written atomically and read safely."""

    def __init__(self, ranks: Ranks, **arguments: Any) -> None:
        self.ranks = ranks
        super().__init__(launcher="pytorch" if ranks.size > 1 else "none", **arguments)

    def wrap_model(self, model_wrapper_cfg: Any, model: nn.Module) -> nn.Module:
        """MMEngine's own passes `device_ids`, which a CPU has none of."""
        if not self.distributed or self.ranks.device == "cpu":
            model = revert_sync_batchnorm(model)
        elif self.cfg.get("sync_bn"):
            model = convert_sync_batchnorm(model, self.cfg.sync_bn)
        if not self.distributed:
            return model
        unused = self.cfg.get("find_unused_parameters", False)
        return MMDistributedDataParallel(module=model, broadcast_buffers=False, find_unused_parameters=unused)

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        built = super().build_optim_wrapper(optim_wrapper)
        if built is not optim_wrapper:  # resuming passes the built one through again
            streamline(built)
        return built

    def build_logger(self, **arguments: Any) -> MMLogger:
        return quiet(super().build_logger(**arguments))

    def _log_env(self, env_cfg: dict[str, Any]) -> None:
        """MMEngine's own runs compilers to ask their versions, each round. `ppal doctor` reports the set-up."""

    def dump_config(self) -> None:
        """The run's folder holds the config once."""

    def load_checkpoint(self, filename: str, **_: Any) -> dict[str, Any]:
        checkpoint = read_checkpoint(filename)
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        load_state_dict(bare_model(self), checkpoint["state_dict"], logger=self.logger)
        self._has_loaded = True
        return checkpoint

    def save(self, path: Path, **options: Any) -> None:
        if self.ranks.leads:
            if not torch.stack([parameter.isfinite().all() for parameter in self.model.parameters()]).all():
                raise diverged("the weights hold NaN or infinity")
            with atomic(path) as scratch:
                self.save_checkpoint(str(scratch.parent), scratch.name, **options)


def check_schedule(config: Config, model: nn.Module) -> None:
    """Raise if the optimiser or the length of training makes no sense."""
    key = "max_iters" if "max_iters" in config.train_cfg else "max_epochs"
    checked_count(f"train_cfg.{key}", config.train_cfg.get(key), least=1)
    checked_count("train_dataloader.batch_size", config.train_dataloader.batch_size, least=1)
    build_optim_wrapper(model, deepcopy(config.optim_wrapper))


def train(
    model: nn.Module,
    dataset: Any,
    groups: Ints,
    *,
    description: str,
    config: Config,
    settings: LearnerSettings,
    folder: Path,
    seed: int,
    start: Path | None,
    hooks: Sequence[Hook],
    ranks: Ranks,
    progress: Progress,
) -> None:
    """Train `model` by the config's schedule and write `folder/model.pth`. Any `resume.pth` there is taken up."""
    config = Config(deepcopy(dict(config.items())), format_python_code=False)  # formatting is slow, and done thrice
    schedule = config.train_cfg
    min_steps = schedule.get("max_iters", settings.min_epoch_steps)
    sampler = SeededSampler(groups, config.train_dataloader.batch_size, min_steps, seed, ranks)
    loader: DataLoader = DataLoader(
        SeededDataset(dataset),  # type: ignore[arg-type]
        batch_size=sampler.share,
        sampler=sampler,
        collate_fn=pseudo_collate,
        num_workers=config.train_dataloader.get("num_workers", 0),
    )
    resume_file = folder / RESUME_FILE
    resuming = ranks.lead(resume_file.exists)
    weights = resume_file if resuming else start or config.get("load_from")
    name = uuid.uuid4().hex[:8]  # MMEngine keeps loggers and visualizers by name, for the life of the process
    visualizer = config.get("visualizer")
    # The loop evaluates and this function saves, so the stock hooks for both would only get in the way.
    default_hooks = {**config.get("default_hooks", {}), "checkpoint": None}
    default_hooks.pop("visualization", None)
    with progress.task("train", schedule.get("max_iters") or schedule.max_epochs * len(loader)) as show:
        runner = RoundRunner(
            ranks,
            model=model,
            work_dir=str(folder / "logs"),
            train_dataloader=loader,
            train_cfg=schedule,
            optim_wrapper=config.optim_wrapper,
            param_scheduler=config.get("param_scheduler"),
            auto_scale_lr=config.get("auto_scale_lr"),
            default_hooks=default_hooks,
            custom_hooks=[
                *(config.get("custom_hooks") or []),
                *hooks,
                StepSeedHook(),
                FiniteLossHook(),
                ProgressHook(show),
                ResumePointHook(resume_file, settings.checkpoint_seconds),
            ],
            load_from=str(weights) if weights else None,
            resume=resuming,
            env_cfg=config.get("env_cfg", {}),
            log_processor=config.get("log_processor"),
            log_level=config.get("log_level", "INFO"),
            visualizer={**visualizer, "name": name} if visualizer else None,
            default_scope=config.get("default_scope"),
            randomness={"seed": seed, "deterministic": config.get("randomness", {}).get("deterministic", False)},
            experiment_name=f"{folder.name}-{name}",
            cfg=config,
        )
        runner.logger.info(description)
        runner.train()

    def finish() -> None:
        runner.save(folder / MODEL_FILE, save_optimizer=False, save_param_scheduler=False, meta={"epoch": runner.epoch})
        resume_file.unlink(missing_ok=True)

    ranks.lead(finish)
    for handler in runner.logger.handlers[1:]:
        runner.logger.removeHandler(handler)
        handler.close()
    if torch.cuda.is_available():
        torch.cuda.empty_cache()
