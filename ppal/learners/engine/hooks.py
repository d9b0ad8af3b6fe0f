"""The hooks that every training run gets."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import all_reduce
from mmengine.hooks import Hook
from mmengine.model import is_model_wrapper
from mmengine.runner import EpochBasedTrainLoop, Runner

from ppal.errors import PpalError
from ppal.learners.engine.sampling import derive_seed, seed_host


def bare_model(runner: Runner) -> Any:
    """The model without its wrapper for several ranks."""
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


class StepSeedHook(Hook):
    """Seeds each step, so that a resumed run draws the samples and dropout of an undisturbed one."""

    priority = "HIGHEST"

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        seed = derive_seed(runner.seed, runner.iter, runner.rank)
        seed_host(seed)  # torch.manual_seed would record a traceback for each kind of device that is not in use
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed(seed)


class FiniteLossHook(Hook):
    """Stops all ranks at the step where any has a loss that is not finite, before it can be saved."""

    priority = "HIGHEST"

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        loss = outputs["loss"].detach().clone()
        all_reduce(loss)
        if not torch.isfinite(loss):
            raise diverged(f"the loss is NaN or infinite at step {runner.iter + 1}")


def diverged(symptom: str) -> PpalError:
    return PpalError(f"training stopped: {symptom}; lower optim_wrapper.optimizer.lr, or lengthen the warm-up")


class ProgressHook(Hook):
    def __init__(self, show: Callable[[int], None]) -> None:
        self._show = show

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        self._show(runner.iter + 1)


class ResumePointHook(Hook):
    """Saves all training state to one file, at the first epoch's end after `seconds` have passed.

    A loop that counts steps has no epochs, and may save after any step.
    """

    priority = "LOWEST"

    def __init__(self, path: Path, seconds: float) -> None:
        self._path, self._seconds, self._saved = path, seconds, time.monotonic()

    def after_train_epoch(self, runner: Runner) -> None:
        self._save_if_due(runner, by_epoch=True)

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        if not isinstance(runner.train_loop, EpochBasedTrainLoop):
            self._save_if_due(runner, by_epoch=False)

    def _save_if_due(self, runner: Runner, by_epoch: bool) -> None:
        unfinished = runner.iter + (not by_epoch) < runner.max_iters
        if unfinished and time.monotonic() - self._saved >= self._seconds:
            runner.save(self._path, by_epoch=by_epoch)
            self._saved = time.monotonic()


class SnapshotHook(Hook):
    """Saves the model as it is when three quarters of the steps are done."""

    priority = "VERY_LOW"  # before the resume point that would skip this step

    def __init__(self, path: Path) -> None:
        self._path = path

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        if runner.iter + 1 == max(1, runner.max_iters * 3 // 4):
            runner.save(self._path, save_optimizer=False, save_param_scheduler=False, by_epoch=False)
