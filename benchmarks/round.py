"""Time a whole PPAL round of the quick ATSS against a plain one.

The plain round is stock MMDetection in float32 with the same config and number of steps: its Runner trains and
evaluates, `predict` scores the pool and runs again on the candidates for their features, and the dense form gives the
similarity matrix. It is spared the class difficulty and the k-medoids. Give several seeds to see the spread of AP.
"""

import argparse
import tempfile
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from detecting import (
    QUICK,
    as_table,
    config_for,
    learner_for,
    name_hardware,
    now,
    parser_for,
    stock_batches,
    stock_predict,
)
from measuring import header, row
from mmengine.config import Config
from mmengine.runner import Runner
from selection import Dense

import ppal
from ppal import datasets
from ppal.datasets import Dataset, Images
from ppal.learners import Request, Training
from ppal.learners.detection.taps import choose_box_tap
from ppal.learners.ranks import Ranks
from ppal.loop.store import Store
from ppal.progress import Progress

EXPANSION = 4


def as_coco(loader: Config, data: Dataset, file: Path) -> None:
    datasets.write_coco(replace(data, images=replace(data.images, names=data.images.paths)), file)
    loader.dataset.update(data_root="", ann_file=str(file), data_prefix={"img": ""})
    loader.dataset.metainfo = {"classes": data.classes}


def plain_round(
    config: Config, labelled: Dataset, val: Dataset, pool: Images, folder: Path, seed: int, args: argparse.Namespace
) -> tuple[list[float], float]:
    """The clock before and after each phase, and the AP."""
    config, classes = deepcopy(config), len(val.classes)
    as_coco(config.train_dataloader, labelled, folder / "train.json")
    as_coco(config.val_dataloader, val, folder / "val.json")
    repeats = -(-config.al.min_epoch_steps * config.train_dataloader.batch_size // len(labelled))
    config.train_dataloader.dataset = {
        "type": "RepeatDataset",
        "times": repeats,
        "dataset": config.train_dataloader.dataset,
    }
    config.train_dataloader.batch_sampler = None  # it would end each epoch with two part batches
    config.val_evaluator.ann_file = str(folder / "val.json")
    config.update(work_dir=str(folder / "plain"), randomness={"seed": seed}, log_level="ERROR")
    config.update(test_dataloader=None, test_evaluator=None, test_cfg=None, val_cfg={"type": "ValLoop"})
    config.visualizer.name = f"seed-{seed}"  # MMEngine would reuse the last one, whose folder is gone
    config.train_cfg.val_begin = 10**6  # so that it evaluates once, on its own clock
    config.default_hooks.checkpoint.interval = config.train_cfg.max_epochs

    clock = [now()]
    runner = Runner.from_cfg(config)
    model = runner.train().eval()
    clock.append(now())
    metrics = runner.val()
    clock.append(now())
    size = config.val_dataloader.batch_size
    scored = as_table(stock_predict(model, stock_batches(config, pool, size)), pool, classes)
    candidates = pool.take(pool.named(ppal.select(scored, EXPANSION * args.budget, "entropy").image_ids))
    with torch.no_grad(), choose_box_tap(model, lambda: model.test_step(next(stock_batches(config, candidates)))):
        found = stock_predict(model, stock_batches(config, candidates, size))
    clock.append(now())
    Dense(as_table(found, candidates, classes, "features"), args.device).rows(len(candidates))
    return [*clock, now()], metrics.get("coco/bbox_mAP", 0)


def our_round(
    config: Config, labelled: Dataset, val: Dataset, pool: Images, folder: Path, seed: int, args: argparse.Namespace
) -> tuple[list[float], float]:
    def predict(images: Images, columns: set[str], name: str) -> ppal.Predictions:
        store = Store(folder / name, "model", {"all": Request(columns)}, Ranks(device=args.device), Progress())
        store.fill(learner.load(folder / "model.pth"), images)
        return store.open("all", images).whole()

    clock = [now()]
    learner = learner_for(config, labelled, args.device, min_epoch_steps=config.al.min_epoch_steps)
    learner.fit(Training(labelled, pool, folder, seed))
    clock.append(now())
    difficulty = learner.load(folder / "model.pth").difficulty
    evaluation = learner.evaluate(predict(val.images, {"boxes"}, "evaluation"), val)
    clock.append(now())
    table = predict(pool, {"features"}, "pool")
    clock.append(now())
    ppal.select(table, args.budget, "ppal", seed, class_difficulty=difficulty, device=args.device)
    return [*clock, now()], evaluation.metrics["AP"]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--data", type=Path, required=True, help="construction-safety, or any other detection set")
    parser.add_argument("--labelled", type=int, default=80, help="a divisor of 320 gives both sides the same steps")
    parser.add_argument("--budget", type=int, default=50)
    parser.add_argument("--pool", type=int, default=10**9, help="the most unlabelled images to use")
    parser.add_argument("--seeds", type=int, default=1, help="how many, from --seed on")
    args = parser.parse_args()
    name_hardware(args.device)
    data, config = datasets.load(args.data), config_for(QUICK, args)
    learner_for(config, data.train, args.device).check_training(data.train.take(np.arange(8)))  # fetches the weights
    rows = []
    for seed in range(args.seed, args.seed + args.seeds):
        order = np.random.default_rng(seed).permutation(len(data.train))
        labelled = data.train.take(np.sort(order[: args.labelled]))
        pool, totals = data.train.images.take(np.sort(order[args.labelled :][: args.pool])), []
        for name, one_round in ("plain", plain_round), ("ppal", our_round):
            with tempfile.TemporaryDirectory() as scratch:
                clock, ap = one_round(config, labelled, data.val, pool, Path(scratch), seed, args)
            totals.append(clock[-1] - clock[0])
            times = [f"{seconds:.1f} s" for seconds in (*np.diff(clock), totals[-1])]
            rows.append([seed, name, *times, f"**{totals[0] / totals[-1]:.1f}×**", f"{100 * ap:.1f}"])
    header("seed", "round", "train", "evaluate", "predict", "select", "all", "ratio", "AP")
    for cells in rows:  # after all that the stock evaluation prints
        row(*cells)
    print(f"\nTraining sets the ratio. `training_step.py --detectors {QUICK}` has its limit and its profile.")


if __name__ == "__main__":
    main()
