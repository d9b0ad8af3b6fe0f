"""The taps as MMEngine hooks. They work in any Runner: name them in a config's `custom_hooks`."""

from contextlib import ExitStack
from typing import Any

import torch
from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.model import is_model_wrapper
from mmengine.runner import Runner

from ppal.learners.detection.difficulty import RunningDifficulty, sample_difficulty
from ppal.learners.detection.taps import choose_box_tap, choose_positive_tap
from ppal.learners.engine.checkpoints import DIFFICULTY_KEY


def _detector(runner: Runner) -> Any:
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


@HOOKS.register_module()
class ClassDifficultyHook(Hook):
    """Tracks class difficulty during training, and stores it in checkpoints under `class_difficulty`.

    With a head that has no training tap it records nothing, and the log says so.
    """

    priority = "NORMAL"

    def __init__(self, xi: float = 0.6, momentum: float = 0.99) -> None:
        self._xi, self._momentum = xi, momentum
        self._attached = ExitStack()
        self.difficulty: RunningDifficulty | None = None

    def before_run(self, runner: Runner) -> None:
        model = _detector(runner)
        self._tap = choose_positive_tap(model)
        runner.logger.info(
            f"class difficulty: {self._tap.description if self._tap else 'this head has no training tap'}"
        )
        if self._tap:
            classes = getattr(model, "roi_head", model).bbox_head.num_classes
            self.difficulty = RunningDifficulty(classes, self._momentum, next(model.parameters()).device)

    def before_train(self, runner: Runner) -> None:
        if self._tap:
            self._attached.enter_context(self._tap)

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        if self._tap and self.difficulty:
            labels, probs, ious = (torch.cat(column) for column in zip(*self._tap.drain(), strict=True))
            self.difficulty.update(labels, sample_difficulty(probs, ious, self._xi))

    def after_train(self, runner: Runner) -> None:
        self._attached.close()

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if self.difficulty:
            checkpoint[DIFFICULTY_KEY] = {
                "value": self.difficulty.value.cpu(),
                "momentum": self.difficulty.momentum.cpu(),
            }

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        stored = checkpoint.get(DIFFICULTY_KEY)
        if self.difficulty and stored and runner._resume:  # a new training measures afresh, whatever its first weights
            self.difficulty.value.copy_(stored["value"])
            self.difficulty.momentum.copy_(stored["momentum"])


@HOOKS.register_module()
class BoxColumnsHook(Hook):
    """Adds each box's `features` and `probs` to `pred_instances` in a Runner's test loop, for evaluators to read."""

    def __init__(self) -> None:
        self._attached = ExitStack()

    def before_test_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if batch_idx == 0:
            model = _detector(runner)
            with torch.no_grad():
                tap = self._attached.enter_context(choose_box_tap(model, lambda: model.test_step(data_batch)))
            runner.logger.info(f"box tap: {tap.description}")

    def after_test(self, runner: Runner) -> None:
        self._attached.close()
