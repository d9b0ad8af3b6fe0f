"""Time a whole PPAL selection against the dense all-pairs form of CCMS, and compare its picks with the exact ones.

The dense form gets the matrix alone to compute. Its rows all cost the same, so some are timed and the time is scaled.
A selection's cost is the mean exact distance from a candidate to its nearest pick, and its gain is how far that lies
below the cost of random picks.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from measuring import boxes_by_class, hardware, header, in_child, peak_gb, row, seconds

import ppal
from ppal.arrays import owners, starts
from ppal.predictions import Shards
from ppal.strategies.ccms import confident, has_detections

VOC, COCO, BOXES, WIDTH = 1656, 9464, 100, 256
EXACT = {"ccms": {"exact": True}}


@dataclass(frozen=True)
class Case:
    images: int
    classes: int
    share: float  # of the boxes in the largest class
    ragged: bool = False
    noise: bool = False  # features that do not even cluster by class

    def __str__(self) -> str:
        boxes = f"1 to {BOXES}" if self.ragged else BOXES
        features = f"{WIDTH} Gaussian" if self.noise else WIDTH
        return f"{boxes} boxes × {features}; {self.classes} classes, the largest {self.share:.0%}"

    def pool(self, seed: int) -> ppal.Predictions:
        rng = np.random.default_rng(seed)
        counts = rng.integers(1 if self.ragged else BOXES, BOXES + 1, self.images)
        labels, features = boxes_by_class(rng, counts.sum(), WIDTH, self.classes, self.share, apart=not self.noise)
        scores = rng.uniform(0.06, 1, len(labels))
        return ppal.Predictions(range(self.images), counts, labels, scores, features=features, num_classes=self.classes)


CASES = [
    Case(VOC, 80, 0.3),
    Case(VOC, 20, 0.3, ragged=True),
    Case(VOC, 7, 0.5, noise=True),
    Case(VOC, 3, 0.8),
    Case(COCO, 80, 0.3),
    Case(COCO, 5, 0.6),
]


class Dense:
    """S'(A, B) by one batched product of image A with all padded images, masked by class."""

    def __init__(self, pool: ppal.Predictions, device: str) -> None:
        images = owners(pool.counts)
        slots = np.arange(len(images)) - starts(pool.counts)[images]

        def padded(column: np.ndarray, fill: int) -> torch.Tensor:
            array = np.full((len(pool), pool.counts.max(), *column.shape[1:]), fill, column.dtype)
            array[images, slots] = column
            return torch.from_numpy(array).to(device)

        self.features = torch.nn.functional.normalize(padded(pool["features"], 0), dim=2)
        self.labels, self.scores = padded(pool.labels, -1), padded(pool.scores, 0)

    def rows(self, count: int) -> np.ndarray:
        result = []
        for at in range(count):
            cosines = self.features @ self.features[at].T
            best = cosines.masked_fill_(self.labels[:, :, None] != self.labels[at], -1).amax(1) + 1
            result.append(best @ self.scores[at] / self.scores[at].sum())
        return torch.stack(result).cpu().numpy()  # the copy waits for the device


def select(pool: ppal.Predictions, device: str, seed: int = 0, options: dict | None = None) -> list[int]:
    """The rows of a quarter of the pool. They are read from the device, so it has finished when they return."""
    rows = {image: at for at, image in enumerate(pool.image_ids)}
    picked = ppal.select(pool, len(pool) // 4, "ppal", seed, options=options, device=device)
    return [rows[image] for image in picked.image_ids]


def trained(folder: Path) -> ppal.Predictions:
    pool = Shards(sorted(folder.glob("*.safetensors"))).whole()
    return pool.where(confident(pool)).take(np.flatnonzero(has_detections(pool)))


def speed(case: Case | Path, args: argparse.Namespace) -> list[str]:
    pool = trained(case) if isinstance(case, Path) else case.pool(args.seed)
    if args.device != "cpu":  # loads the device's kernels
        select(pool.take(np.arange(min(len(pool), VOC))), args.device)
    ours = seconds(lambda: select(pool, args.device), 3 if len(pool) < COCO else 1)
    peak = f"{peak_gb():.1f} GB" if args.device == "cpu" else ""

    form, count = Dense(pool, args.device), min(len(pool), max(2, args.rows * VOC // len(pool)))
    corner = form.rows(4)[:, :4]
    dense = seconds(lambda: form.rows(count)) * len(pool) / count
    error = np.abs(ppal.ccms_similarity(pool.take(np.arange(4)), args.device) - (corner + corner.T) / 2).max()
    assert error < 1e-5, f"the dense form differs by {error}"
    name = case if isinstance(case, Case) else f"trained: {pool.counts.mean():.0f} boxes × {pool['features'].shape[1]}"
    size = f"{len(pool) // 4:,} of {len(pool):,}"
    return [size, str(name), f"{dense:,.1f} s", f"{ours:.2f} s", f"**{dense / ours:,.0f}×**", peak]


def quality(name: str, pool: ppal.Predictions, seeds: int, device: str) -> None:
    distance, rng = 2 - ppal.ccms_similarity(pool, device), np.random.default_rng(0)
    chance = np.mean([distance[rng.permutation(len(pool))[: len(pool) // 4]].min(0).mean() for _ in range(100)])
    ours, exact = (
        np.array([distance[select(pool, device, seed, options)].min(0) for seed in range(seeds)])
        for options in (None, EXACT)
    )
    kept = f"**{(chance - ours.mean()) / (chance - exact.mean()):.0%}**" if exact.mean() < chance else "no gain to keep"
    farthest = f"{exact.max(1).mean():.3f}, {ours.max(1).mean():.3f}"
    row(name, seeds, f"{chance:.4f}", f"{exact.mean():.4f}", f"{ours.mean():.4f}", kept, farthest)


def against_cpu(pool: ppal.Predictions, device: str) -> None:
    similarity = ppal.ccms_similarity(pool)
    error = np.abs(ppal.ccms_similarity(pool, device) - similarity).max()
    print(f"\nThe similarity on {device} differs from the CPU's by at most {error:.1e}.")
    header("selection", "cost on the CPU", f"cost on {device}", "picks in common", f"time on {device}")
    gaps = []
    for name, options in (("default", None), ("exact", EXACT)):
        here, there = (select(pool, where, options=options) for where in ("cpu", device))
        costs = [(2 - similarity[rows]).min(0).mean() for rows in (here, there)]
        took = seconds(lambda options=options: select(pool, device, options=options))
        row(name, *(f"{cost:.5f}" for cost in costs), f"{np.isin(here, there).mean():.0%}", f"{took:.2f} s")
        gaps.append(abs(costs[1] / costs[0] - 1))
    assert error < 1e-5 and max(gaps) < 0.02, "the device disagrees with the CPU"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--trained", type=Path, help="a run's round-N/predictions/pool/selector (al.keep_predictions)")
    parser.add_argument("--cases", type=int, nargs="*", help=f"which of the {len(CASES)} made-up pools, from 0")
    parser.add_argument("--rows", type=int, default=30, help="rows of the dense form to time at VOC size")
    parser.add_argument("--seeds", type=int, default=12, help="selections to average on the trained pool")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    on_cpu = args.device == "cpu"
    chosen = args.cases if args.cases is not None else range(len(CASES)) if on_cpu else [0, 3, 4]
    print(hardware() + ("" if on_cpu else f", {torch.cuda.get_device_name(args.device)}"))

    header("picks", "candidates", "dense matrix", "whole selection", "ratio", "peak memory, with the input")
    for case in [CASES[at] for at in chosen] + [args.trained] * bool(args.trained):
        row(*(in_child(speed, case, args) if on_cpu else speed(case, args)))
    if args.trained or 1 in chosen:
        header("pool", "seeds", "random cost", "exact cost", "default cost", "gain kept", "farthest: exact, default")
    if args.trained:
        quality("trained", trained(args.trained), args.seeds, args.device)
    if 1 in chosen:
        quality(str(CASES[1]), CASES[1].pool(args.seed), 2, args.device)
    if not on_cpu:
        against_cpu(CASES[0].pool(args.seed), args.device)


if __name__ == "__main__":
    main()
