"""The taps as MMEngine hooks. They work in any Runner: name them in a config's `custom_hooks`."""

from contextlib import ExitStack
from typing import Any

import torch
from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import Tensor

from ppal.learners.detection.taps import choose_box_tap, choose_positive_tap
from ppal.learners.engine.difficulty import DifficultyHook
from ppal.learners.engine.hooks import bare_model


@HOOKS.register_module()
class ClassDifficultyHook(DifficultyHook):
    """Tracks class difficulty during training, and stores it in checkpoints under `class_difficulty`.

    With a head that has no training tap it records nothing, and the log says so.
    """

    _tap: Any

    def num_classes(self, runner: Runner) -> int | None:
        model = bare_model(runner)
        self._tap = choose_positive_tap(model)
        if self._tap is None:
            runner.logger.info("this head has no training tap, so no class difficulty is recorded")
            return None
        return getattr(model, "roi_head", model).bbox_head.num_classes

    def positives(self, runner: Runner) -> tuple[Tensor, ...]:
        return tuple(torch.cat(column) for column in zip(*self._tap.drain(), strict=True))

    def before_train(self, runner: Runner) -> None:
        if self._tap:
            self._tap.__enter__()

    def after_train(self, runner: Runner) -> None:
        if self._tap:
            self._tap.__exit__()


class LevelCountsHook(Hook):
    """DDOD weighs its levels by the positives that it has counted so far, which stock checkpoints leave out."""

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        checkpoint["level_counts"] = list(bare_model(runner).bbox_head.cls_num_pos_samples_per_level)

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if runner._resume and "level_counts" in checkpoint:
            bare_model(runner).bbox_head.cls_num_pos_samples_per_level = checkpoint["level_counts"]


@HOOKS.register_module()
class BoxColumnsHook(Hook):
    """Adds each box's `features` and `probs` to `pred_instances` in a Runner's test loop, for evaluators to read."""

    def __init__(self) -> None:
        self._attached = ExitStack()

    def before_test_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if batch_idx == 0:
            model = bare_model(runner)
            with torch.no_grad():
                tap = self._attached.enter_context(choose_box_tap(model, lambda: model.test_step(data_batch)))
            runner.logger.info(f"box tap: {tap.description}")

    def after_test(self, runner: Runner) -> None:
        self._attached.close()
