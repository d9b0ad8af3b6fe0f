"""Write first batches into CACHE: `python -m tests.pools.victim DATA CACHE NAME...`. KILL_AT_STEP kills it."""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np

from ppal import datasets
from ppal.learners import ranks
from ppal.learners.pretext.base import _PretextHook
from ppal.loop.first_batch import initial_pool
from ppal.loop.settings import Settings
from ppal.progress import Progress
from ppal.strategies import Context


def tiny(name, seed=0, **options):
    """Settings under which `name` takes a moment."""
    if name not in ("random", "typiclust", "herding"):
        options = (
            dict(steps=6, width=4, size=16, batch_size=16) | (dict(head_steps=6) if name == "scan" else {}) | options
        )
    small = dict(embedder="test_resnet", embedder_options=dict(pretrained=False, size=16), precision="float32")
    return Settings(data=Path(), seed=seed, initial_strategy=name, initial_options=options, **small)


def first_batch(images, settings, cache, count=10, classes=4, team=None):
    """The whole table, and the picks."""
    strategy, pool = initial_pool(images, classes, settings, cache, team or ranks.Ranks(), Progress())
    return pool.take(np.arange(len(pool))), strategy.select(pool, count, Context(np.random.default_rng(settings.seed)))


def main(data, cache, *names):
    def step(self, runner, **_):
        if runner.iter == int(os.environ.get("KILL_AT_STEP", -1)):
            os.kill(os.getpid(), signal.SIGKILL)

    _PretextHook.after_train_iter = step
    images = datasets.load(Path(data)).train.images
    with ranks.join() as team:
        for name in names:
            settings = tiny(name).model_copy(update={"checkpoint_seconds": 0})
            picks = first_batch(images, settings, Path(cache), team=team)[1].image_ids
            Path(cache, f"{name}-{team.index}.json").write_text(json.dumps(picks))


if __name__ == "__main__":
    main(*sys.argv[1:])
