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
TINY_CLASSIFIER = ROOT / "tests" / "tiny_classifier.py"
TINY_SEGMENTER = ROOT / "tests" / "tiny_segmenter.py"
TINY_EMBEDDER = ["al.embedder=test_resnet", "al.embedder_options.pretrained=False", "al.embedder_options.size=32"]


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
    )
    opinions = rng.dirichlet(np.ones(classes + 1), (total, 3))
    columns["instance_columns"] = {
        "member_probs": opinions,
        "dropout_probs": opinions,
        "overlaps": 1 + counts.repeat(counts),
    }
    per_image = dict(pyramid=rng.normal(size=(len(counts), 3, width)), predicted_loss=rng.normal(size=len(counts)))
    per_image["pretrained"] = np.random.default_rng([seed, 1]).normal(size=(len(counts), width))
    heads = np.random.default_rng([seed, 2]).random((2, len(counts), classes))
    per_image |= dict(one_vs_all=heads[0], centre_distances=heads[1])
    replaced["image_columns"] = per_image | dict(novelty=rng.random(len(counts))) | replaced.get("image_columns", {})
    return ppal.Predictions(**columns | replaced, num_classes=classes)


def table_of(images, classes=3):
    """A table from a list of images, each a list of (label, score, feature)."""
    flat = [instance for image in images for instance in image]
    labels, scores, features = zip(*flat, strict=True) if flat else ([], [], [])
    return ppal.Predictions(
        range(len(images)), [*map(len, images)], labels, scores, features=features, num_classes=classes
    )


def classified(probs, features=None, **more):
    """A classifier's table."""
    probs = np.asarray(probs)
    columns = range(len(probs)), [1] * len(probs), probs.argmax(1), probs.max(1), probs
    return ppal.Predictions(*columns, features=features, num_classes=probs.shape[1], probs_kind="softmax", **more)


def scores_by_image(pool, name, **arguments):
    picked = ppal.select(pool, len(pool), name, **arguments)
    assert list(picked.scores[name]) == sorted(picked.scores[name], reverse=True)
    by_id = dict(zip(picked.image_ids, picked.scores[name], strict=True))
    return [by_id[image] for image in pool.image_ids]
