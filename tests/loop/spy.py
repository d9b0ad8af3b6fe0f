"""Named in `custom_imports` by the tests of several ranks: reports each rank's state, or kills a rank."""

import json
import os
import signal
from pathlib import Path

from mmengine.hooks import Hook
from mmengine.registry import HOOKS


@HOOKS.register_module()
class SpyHook(Hook):
    def __init__(self):
        self.images = []

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        self.images.append([Path(sample.img_path).name for sample in data_batch["data_samples"]])
        if os.environ.get("DIE_IN") == Path(runner.work_dir).parent.name and runner.iter == 15:
            os.kill(os.getpid(), signal.SIGKILL)

    def after_train(self, runner):
        (difficulty,) = (hook.difficulty for hook in runner.hooks if hasattr(hook, "difficulty"))
        state = dict(difficulty=difficulty.value.tolist(), images=self.images, lr=runner.optim_wrapper.get_lr())
        Path(runner.work_dir, f"rank-{runner.rank}.json").write_text(json.dumps(state))
