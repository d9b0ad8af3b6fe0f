"""A classifier's training hooks."""

import numpy as np
import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import Tensor

from ppal.arrays import in_groups
from ppal.learners.engine.difficulty import DifficultyHook
from ppal.learners.engine.hooks import bare_model


class ClassifierDifficultyHook(DifficultyHook):
    def num_classes(self, runner: Runner) -> int:
        return bare_model(runner).network.fc.out_features

    def positives(self, runner: Runner) -> tuple[Tensor, ...]:
        labels, probs = bare_model(runner).last_step
        return labels, probs, torch.ones_like(probs)


class UnknownClustersHook(Hook):
    """Has an open-set add-on cluster the unknown images anew: before each epoch, and for the finished model."""

    def __init__(self, addon: str, batch_size: int) -> None:
        self._addon, self._batch_size = addon, batch_size

    @torch.no_grad()
    def before_train_epoch(self, runner: Runner) -> None:
        model, data = bare_model(runner), runner.train_dataloader.dataset
        device, network = next(model.parameters()).device, model.network.eval()
        rows = np.flatnonzero(data.labels == network.fc.out_features - 1)
        batches = (torch.stack([*map(data.plain, some)]) for some in in_groups(rows, self._batch_size) if len(some))
        features = torch.cat([network(batch.to(device)).features for batch in batches] or [torch.zeros(0)])
        model.addons[self._addon].renew(features, torch.from_numpy(rows), len(data))
        network.train()

    def after_train(self, runner: Runner) -> None:
        self.before_train_epoch(runner)
