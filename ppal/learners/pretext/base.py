"""What a pretext task is, and its training on the shared Runner."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.model import BaseModel
from mmengine.runner import Runner
from torch import Tensor, nn

from ppal.learners.engine import runner
from ppal.learners.engine.hooks import bare_model
from ppal.learners.engine.precision import in_bfloat16
from ppal.learners.engine.sampling import derive_seed
from ppal.learners.protocol import LearnerSettings
from ppal.learners.ranks import Ranks
from ppal.progress import Progress


@dataclass(frozen=True)
class Setup:
    """All that a pretext is built from."""

    options: Any
    count: int  # training examples
    flip: bool = True
    bfloat16: bool = False


class Pretext(BaseModel):
    """A task that holds its examples on the device, and draws each batch from them under the step's own seed."""

    examples: Tensor
    ranks = Ranks()

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.setup = setup

    def init_weights(self) -> None:
        """The layers have initialised themselves."""

    def before_step(self, step: int) -> None:
        """Called on all ranks, once the step is seeded."""

    def after_training(self) -> None:
        """Called on all ranks, before the model is saved."""

    def draw(self, count: int) -> Tensor:
        """The rows of one batch."""
        return torch.randperm(len(self.examples))[:count]

    def loss(self, rows: Tensor) -> Tensor:
        return self.score(self.pixels(rows)).mean()

    def score(self, pixels: Tensor) -> Tensor:
        """(B,) how hard each image is. A trained model draws no random number for it."""
        raise NotImplementedError

    def pixels(self, rows: Tensor) -> Tensor:
        return as_pixels(self.examples[rows])

    def through(self, network: nn.Module, inputs: Tensor) -> Tensor:
        """A network's float32 output, in the run's precision."""
        return (in_bfloat16(network, inputs.device.type) if self.setup.bfloat16 else network)(inputs)

    def forward(self, *_: Any, mode: str, **__: Any) -> dict[str, Tensor]:
        share = max(2, self.setup.options.batch_size // self.ranks.size)
        return {"loss": self.loss(self.draw(share).to(self.examples.device))}


def as_pixels(squares: Tensor) -> Tensor:
    """From (B, size, size, 3) bytes."""
    return squares.permute(0, 3, 1, 2) / 255


class _PretextHook(Hook):
    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        bare_model(runner).before_step(runner.iter)

    def after_train(self, runner: Runner) -> None:
        bare_model(runner).after_training()


def train(model: Pretext, settings: LearnerSettings, folder: Path, ranks: Ranks, progress: Progress) -> None:
    """AdamW, with a warm-up and a cosine. The loader only counts the steps, since the model draws its own batches."""
    options, model.ranks = model.setup.options, ranks
    optimizer = {"type": "AdamW", "lr": options.lr, "betas": (0.9, 0.95), "weight_decay": 0.05, "fused": True}
    config = {
        "train_dataloader": {"batch_size": ranks.size},
        "train_cfg": {"type": "IterBasedTrainLoop", "max_iters": options.steps},
        "optim_wrapper": {"optimizer": optimizer},
        "param_scheduler": [
            {"type": "LinearLR", "start_factor": 0.1, "by_epoch": False, "end": options.steps // 20 + 2},
            {"type": "CosineAnnealingLR", "eta_min_ratio": 0.02, "by_epoch": False},
        ],
        "default_hooks": {"logger": {"type": "LoggerHook", "interval": options.steps // 20 + 1}},
        "log_processor": {"by_epoch": False},
    }
    runner.train(
        model,
        [{"step": 0}],
        np.zeros(1, np.int64),
        description=f"{type(model).__name__} on {len(model.examples):,} images: {options}",
        config=Config(config),
        settings=settings,
        folder=folder,
        seed=derive_seed(settings.seed),
        start=None,
        hooks=[_PretextHook()],
        ranks=ranks,
        progress=progress,
    )
