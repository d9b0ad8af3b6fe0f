"""Helpers for several test modules."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import ppal
from ppal.cli import main

ROOT = Path(__file__).parents[1]
TINY = ROOT / "tests" / "tiny.py"


def ppal_cli(*arguments):
    """Run the command line in this process."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    with redirect_stdout(out), redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
    return SimpleNamespace(code=code, out=out.getvalue(), err=err.getvalue())


def results_of(folder):
    return json.loads((folder / "results.json").read_text())


def outcome_of(folder):
    """A run's results without its timings."""
    results = results_of(folder)
    for one in results["rounds"]:
        del one["seconds"]
    return results


def random_pool(seed=0, images=40, classes=4, most=6, width=8, **replaced):
    """A table with every column that a built-in strategy reads."""
    rng = np.random.default_rng(seed)
    counts = np.asarray(replaced.get("counts", rng.integers(0, most + 1, images)), int)
    total = counts.sum()
    probs = rng.random((total, classes), np.float32)
    corners = rng.random((total, 2)) * 100
    columns = dict(
        image_ids=[f"image-{index}" for index in range(len(counts))],
        counts=counts,
        labels=probs.argmax(1),
        scores=rng.random(total, np.float32),
        probs=probs,
        boxes=np.hstack([corners, corners + 10]),
        features=rng.normal(size=(total, width)).astype(np.float32),
        image_columns={"pyramid": rng.normal(size=(len(counts), 3, width))},
    )
    return ppal.Predictions(**columns | replaced, num_classes=classes)


def table_of(images, classes=3):
    """A table from a list of images, each a list of (label, score, feature)."""
    flat = [instance for image in images for instance in image]
    labels, scores, features = zip(*flat, strict=True) if flat else ([], [], [])
    return ppal.Predictions(
        range(len(images)), [*map(len, images)], labels, scores, features=features, num_classes=classes
    )
