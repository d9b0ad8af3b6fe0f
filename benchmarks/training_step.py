"""Time ppal's training step, with the difficulty hook, against the stock float32 step.

Both sides take the same prepared batch and random weights through the loss, the backward pass and the optimiser. The
hook's share is the time spent in it. The limit is the time of the network's arithmetic at the measured rate of a matrix
product. The last column compares ppal's loss on one image with that of stock on the CPU.
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from detecting import (
    QUICK,
    STOCK,
    config_for,
    learner_for,
    made_up_detector,
    name_hardware,
    operations,
    parser_for,
    photos,
    product_rate,
    profile,
    timed,
)
from measuring import header, row
from mmengine.dataset import pseudo_collate
from mmengine.optim import build_optim_wrapper

from ppal.datasets import Dataset
from ppal.learners.detection import ClassDifficultyHook
from ppal.learners.detection.data import training_set
from ppal.learners.engine.configs import nodes
from ppal.learners.engine.optimizer import streamline
from ppal.learners.engine.sampling import seed_host

TARGET = 2


def loss_of(model: Any, batch: Any) -> torch.Tensor:
    torch.manual_seed(0)
    return model.parse_losses(model.train()(**model.data_preprocessor(deepcopy(batch), True), mode="loss"))[0]


def median_step(step: Callable[[Any], object], batch: Any, steps: int, warm_up: int) -> float:
    batches = [deepcopy(batch) for _ in range(warm_up + steps)]
    return statistics.median([timed(lambda own=own: step(own))[1] for own in batches][warm_up:])


def speed(name: str, data: Dataset, args: argparse.Namespace) -> str | None:
    """Print the detector's row. Returns its profile, if it misses the target."""
    config, on_gpu = config_for(name, args), args.device != "cpu"
    config.optim_wrapper.optimizer.lr = 1e-7  # made-up weights would diverge
    scale, size = args.scale or (1 if on_gpu else 0.5), args.batch or (8 if on_gpu or name == QUICK else 2)
    for step in nodes([config.train_dataloader, config.val_dataloader]):
        if step.get("scale") == (1333, 800):
            step["scale"] = round(1333 * scale), round(800 * scale)
    learner = learner_for(config, data, args.device)
    stock, model = made_up_detector(config, data.images, args.seed), learner._build(pretrained=False)
    model.load_state_dict(stock.state_dict())
    seed_host(args.seed)
    dataset = training_set(config, data)[0]
    items = [dataset[at] for at in range(size)]
    batch, single, losses = pseudo_collate(items), pseudo_collate(items[:1]), []
    shapes = [stock.data_preprocessor(deepcopy(one), True)["inputs"].shape for one in (batch, single)]
    work = (
        shapes[0].numel() / shapes[1].numel() * operations(stock, lambda: losses.append(loss_of(stock, single).item()))
    )
    losses.append(loss_of(model, single).item())

    counts = args.steps or (8 if on_gpu else 2), 2 if on_gpu else 1
    stock = stock.to(args.device)
    stock_optimizer, optimizer = (build_optim_wrapper(one, deepcopy(config.optim_wrapper)) for one in (stock, model))
    plain = median_step(lambda own: stock.train_step(own, stock_optimizer)["loss"].item(), batch, *counts)

    streamline(optimizer)
    hook, runner = ClassDifficultyHook(), SimpleNamespace(model=model)
    hook.before_run(runner)
    hook.before_train(runner)

    def step(own: Any) -> None:
        model.train_step(own, optimizer)["loss"].item()
        hook.after_train_iter(runner, 0)

    ours = median_step(step, batch, *counts)
    missed = plain / ours < TARGET and (args.profile or not on_gpu)
    report = f"{name}: {profile(lambda: step(deepcopy(batch)), args.device)}" if missed else None

    in_hook: list[float] = []  # in a step of its own, since these clocks wait for the GPU
    for owner, method in (hook._tap, "_record"), (hook, "after_train_iter"):
        own = getattr(owner, method)
        setattr(owner, method, lambda *given, own=own: in_hook.append(timed(lambda: own(*given))[1]))
    step(deepcopy(batch))

    height, width = shapes[0][2:]
    times = [f"{1e3 * value:.0f} ms" for value in (plain, ours, work / product_rate(args.device))]
    shares = f"{sum(in_hook) / ours:.1%}", f"{losses[1] / losses[0] - 1:+.1%}"
    row(name, f"{size} × {width}×{height}", *times[:2], f"**{plain / ours:.1f}×**", times[2], *shares)
    return report


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--detectors", nargs="*", default=[*STOCK, QUICK])
    parser.add_argument("--batch", type=int, help="by default 8, but 2 for stock detectors on a CPU")
    parser.add_argument("--scale", type=float, help="of inputs of 1333×800; by default 1, but 0.5 on a CPU")
    parser.add_argument("--steps", type=int, help="to time on each side; by default 8, but 2 on a CPU")
    parser.add_argument("--profile", action="store_true", help="profile missed targets on a GPU too")
    args = parser.parse_args()
    name_hardware(args.device)
    with tempfile.TemporaryDirectory() as scratch:
        data = photos(Path(scratch), args.batch or 8, args.seed, sizes=((640, 480),))
        header("detector", "batch", "stock", "ppal", "ratio", "limit", "hook", "loss against stock on the CPU")
        profiles = [speed(name, data, args) for name in args.detectors]
    print(f"\nMatrix product: {product_rate(args.device) / 1e9:,.0f} GFLOP/s.", *filter(None, profiles), sep="\n")


if __name__ == "__main__":
    main()
