"""Time the pool pass of the six stock detectors against stock `predict`, in float32 with a batch of 1.

Both sides read JPEG files of COCO's usual sizes, after a warm-up. ppal gives every column and writes its shards. Stock
gives boxes alone, and its time is scaled up for a second pass over the candidates. The weights are random, rescaled to
put 2,000 scores an image above the threshold. The limit is the time of the network's arithmetic at the measured rate of
a matrix product. `--run` adds a trained model's AP and candidates, against stock on the CPU.
"""

import argparse
import tempfile
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detecting import (
    COCO_SIZES,
    MODELS,
    STOCK,
    as_table,
    config_for,
    learner_for,
    load,
    made_up_detector,
    name_hardware,
    operations,
    parser_for,
    photos,
    product_rate,
    profile,
    stock_batches,
    stock_predict,
    timed,
)
from measuring import header, row
from torchvision.ops import box_iou

import ppal
from ppal import datasets
from ppal.arrays import in_groups
from ppal.datasets import Dataset, Images
from ppal.learners import Request
from ppal.learners.engine.checkpoints import read_checkpoint
from ppal.predictions import write_shard

TARGET = 2.5
CANDIDATES = 9464 / 115_922  # of the pool, in COCO's first query
SHARD = 256  # images, as in any pool of 16,384 or more


def our_pass(learner: Any, images: Images, folder: Path) -> ppal.Predictions:
    chunks, tables = [images.take(rows) for rows in in_groups(np.arange(len(images)), SHARD)], []
    for by_key in learner.predict(chunks, {"all": Request(learner.columns - {"pretrained"})}):
        write_shard(folder / "shard.safetensors", by_key["all"])
        tables.append(by_key["all"])
    return ppal.Predictions.concat(tables)


def found_again(reference: Any, table: ppal.Predictions, best: int = 20) -> float:
    """The share of the reference's best boxes that the table's first image has too, with their class."""
    first = table.take(np.arange(1))
    overlaps = box_iou(reference.bboxes[:best], torch.tensor(first.boxes))
    return (
        ((overlaps > 0.7) & (reference.labels[:best, None] == torch.tensor(first.labels))).any(1).float().mean().item()
    )


def speed(name: str, data: Dataset, folder: Path, args: argparse.Namespace) -> str | None:
    """Print the detector's row. Returns its profile, if it misses the target."""
    config, images, shapes = config_for(name, args), data.images, len(COCO_SIZES)
    if args.device == "cpu":  # over a few images, starting workers would outweigh their work
        config.val_dataloader.num_workers = 0
    learner = learner_for(config, data, args.device)
    stock = made_up_detector(config, images, args.seed)
    load(learner, stock, folder)
    first, reference = images.take(np.arange(1)), []
    work = operations(stock, lambda: reference.extend(stock_predict(stock, stock_batches(config, first))))

    on_gpu, stock = args.device != "cpu", stock.to(args.device)
    warm_up = images.take(np.arange(min(len(images), 8 * shapes if on_gpu else 1)))
    count, skipped = min(len(images), 48), shapes * on_gpu  # a CPU has had its warm-up above
    rows = np.concatenate([np.arange(skipped), np.arange(count)])
    batches = stock_batches(config, images.take(rows), workers=config.val_dataloader.num_workers)
    stock_predict(stock, islice(batches, skipped))
    plain = timed(lambda: stock_predict(stock, batches))[1] / count * (1 + CANDIDATES)
    our_pass(learner, warm_up, folder)
    table, seconds = timed(lambda: our_pass(learner, images, folder))

    ours, limit = seconds / len(images), work / product_rate(args.device)
    times = (f"{1e3 * value:.1f} ms" for value in (plain, ours))
    same = f"{found_again(reference[0], table):.0%}"
    row(name, *times, f"**{plain / ours:.1f}×**", f"{1e3 * limit:.1f} ms", f"{table.counts.mean():.0f}", same)
    if plain / ours < TARGET and (args.profile or not on_gpu):
        return f"{name}: {profile(lambda: our_pass(learner, warm_up, folder), args.device)}"
    return None


def trained(folder: Path, args: argparse.Namespace) -> None:
    config = config_for(str(args.run / "config.py"), args)
    data = datasets.load(args.data or Path(config.al.data))
    learner, weights = learner_for(config, data.train, args.device), args.run / "round-0/model.pth"
    difficulty, stock = learner.load(weights).difficulty, MODELS.build(config.model).eval()
    stock.load_state_dict(read_checkpoint(weights)["state_dict"])
    pool = data.train.images.take(np.arange(min(args.pool, len(data.train))))
    passes = {
        "stock, on the CPU": lambda images: as_table(
            stock_predict(stock, stock_batches(config, images)), images, len(data.train.classes)
        ),
        f"ppal, on {args.device}": lambda images: our_pass(learner, images, folder),
    }
    header("trained model", "AP", "AP50", f"of {len(pool) // 5} candidates in {len(pool)}, the same as stock's", "time")
    picked = []
    for name, predict in passes.items():
        metrics = learner.evaluate(predict(data.val.images), data.val).metrics
        table, seconds = timed(lambda predict=predict: predict(pool))
        picked.append(ppal.select(table, len(pool) // 5, "dcus", class_difficulty=difficulty).image_ids)
        same = np.isin(picked[-1], picked[0]).mean()
        row(name, f"{100 * metrics['AP']:.2f}", f"{100 * metrics['AP50']:.2f}", f"{same:.1%}", f"{seconds:.1f} s")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--detectors", nargs="*", default=list(STOCK))
    parser.add_argument("--images", type=int, help="by default 4 on a CPU and 256 on a GPU, of which stock gets 48")
    parser.add_argument("--run", type=Path, help="a run's folder, with config.py and round-0/model.pth")
    parser.add_argument("--data", type=Path, help="that run's data, if it has moved")
    parser.add_argument("--pool", type=int, default=1000, help="the most images of that data to score")
    parser.add_argument("--profile", action="store_true", help="profile missed targets on a GPU too")
    args = parser.parse_args()
    name_hardware(args.device)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if args.detectors:
            data = photos(folder, args.images or (4 if args.device == "cpu" else SHARD), args.seed)
            header("detector", "stock, an image", "ppal", "ratio", "limit", "boxes", "stock's best 20 on the CPU found")
            profiles = [speed(name, data, folder, args) for name in args.detectors]
            print(
                f"\nMatrix product: {product_rate(args.device) / 1e9:,.0f} GFLOP/s.", *filter(None, profiles), sep="\n"
            )
        if args.run:
            trained(folder, args)


if __name__ == "__main__":
    main()
