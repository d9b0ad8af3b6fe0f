"""Time a whole PPAL selection against the dense all-pairs form of CCMS, in one process.

The dense form gets the matrix alone to compute. Its rows all cost the same, so some are timed and the time is scaled;
`--rows 0` times them all.
"""

import argparse
import platform
import statistics
import time

import numpy as np
import torch

import ppal


def synthetic_pool(images: int, boxes: int, width: int, classes: int, share: float, seed: int) -> ppal.Predictions:
    """Every image has `boxes` detections. Class 0 holds `share` of them, and features cluster by class."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(classes, images * boxes, p=[share] + [(1 - share) / (classes - 1)] * (classes - 1))
    features = rng.standard_normal((classes, width), np.float32)[labels]
    features += rng.standard_normal(features.shape, np.float32)
    scores = rng.uniform(0.06, 1, len(labels))
    return ppal.Predictions(range(images), [boxes] * images, labels, scores, features=features, num_classes=classes)


def dense_rows(pool: ppal.Predictions, rows: int) -> tuple[torch.Tensor, float]:
    """S'(A, B) for the first images A: one batched product with all padded images each, masked by class."""
    features = torch.nn.functional.normalize(torch.tensor(pool.features), dim=1).unflatten(0, (len(pool), -1))
    labels, scores = (torch.tensor(column).view(len(pool), -1) for column in (pool.labels, pool.scores))
    result = torch.empty(rows, len(pool))
    start = time.perf_counter()
    for row in range(rows):
        cosines = features @ features[row].T
        best = cosines.masked_fill_(labels[:, :, None] != labels[row], -1).amax(1) + 1
        result[row] = best @ scores[row] / scores[row].sum()
    return result, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=1656)
    parser.add_argument("--boxes", type=int, default=100)
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--classes", type=int, default=80)
    parser.add_argument("--share", type=float, default=0.3, help="the largest class's share of the boxes")
    parser.add_argument("--rows", type=int, default=200, help="rows of the dense form to time; 0 for all")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    pool = synthetic_pool(args.images, args.boxes, args.width, args.classes, args.share, args.seed)
    budget, rows = args.images // 4, min(args.rows or args.images, args.images)

    times = []
    for _ in range(args.repeats):
        start = time.perf_counter()
        ppal.select(pool, budget, "ppal")
        times.append(time.perf_counter() - start)
    ours = statistics.median(times)
    directed, seconds = dense_rows(pool, rows)
    dense = seconds * args.images / rows
    expected = (directed[:, :rows] + directed[:, :rows].T).numpy() / 2
    error = np.abs(ppal.ccms_similarity(pool.take(np.arange(rows))) - expected).max()

    print(f"{platform.machine()}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    print(f"{budget} of {args.images} images × {args.boxes} boxes × {args.width} features, {args.classes} classes")
    print(f"dense matrix ({rows} rows timed)  {dense:8.2f} s")
    print(f"ppal.select (median of {args.repeats})     {ours:8.2f} s")
    print(f"ratio {dense / ours:.1f}×; largest difference between the two similarities {error:.1e}")


if __name__ == "__main__":
    main()
