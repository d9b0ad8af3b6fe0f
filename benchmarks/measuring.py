"""What the benchmarks of selection share: clocks, peak memory, Markdown rows and made-up pools."""

import multiprocessing
import os
import platform
import re
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

import ppal

sys.path.append(str(Path(__file__).parents[1]))


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    name, threads = model[1] if model else platform.machine(), os.environ.get("OMP_NUM_THREADS", "all")
    return f"{name}, {os.cpu_count()} cores ({threads} used), torch {version('torch')}, NumPy {np.__version__}"


def seconds(job: Callable[[], object], repeats: int = 1) -> float:
    """The median time of `job`."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def peak_gb() -> float:
    """The most memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def in_child(job: Callable[..., Any], *arguments: Any) -> Any:
    """Run `job` in a fresh process, whose peak memory is then the job's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        return child.submit(job, *arguments).result()


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*names: str) -> None:
    print()
    row(*names)
    print("|---" * len(names) + "|")


def boxes_by_class(
    rng: np.random.Generator, total: int, width: int, classes: int, share: float, apart: float = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Labels, of which class 0 has `share`, and features: a centre for each class, times `apart`, plus unit noise."""
    labels = rng.choice(classes, total, p=[share] + [(1 - share) / (classes - 1)] * (classes - 1))
    centres = apart * rng.standard_normal((classes, width), np.float32)
    features = rng.standard_normal((total, width), np.float32)
    for start in range(0, total, 10_000):  # no second copy, which would count towards the peak
        features[start : start + 10_000] += centres[labels[start : start + 10_000]]
    return labels, features


def full_pool(seed: int, counts: np.ndarray, width: int, classes: int = 20, share: float = 0.3) -> ppal.Predictions:
    """A table with every column that a strategy reads."""
    from tests.support import random_pool

    rng = np.random.default_rng([seed, len(counts)])
    labels, features = boxes_by_class(rng, int(counts.sum()), width, classes, share)
    scores = rng.uniform(0.06, 1, len(labels))
    probs = rng.random((len(labels), classes)) ** 4 * scores[:, None]
    probs[np.arange(len(labels)), labels] = scores
    columns = {"labels": labels, "scores": scores, "probs": probs, "features": features}
    return random_pool(seed, classes=classes, width=width, counts=counts, **columns)
