"""Results and images that no training made."""

from types import SimpleNamespace

import numpy as np
from PIL import Image

from ppal.datasets import Dataset, Images

MARKUP = '<img src=x onerror="document.title=1"></title><b>bold</b>'
FORMULAS = ("=1+1", "+SUM(A1)", "-2+3", "@SUM(A1)", "\t=1", " =1")
CLASSES = (MARKUP, r"$\frac{1$ and $x^2$", "{{ 7 * 7 }}", "猫", *FORMULAS)
GREEN = 20, 200, 120


def results_with(scores, boxes=None, metric="AP", start="a"):
    """A run of 10 images a round, with these scores."""
    rounds = [
        dict(
            images=10 * (at + 1),
            boxes=30 * (at + 1) if boxes is None else int(boxes[at]),
            metrics={metric: float(score)},
            per_class={},
            class_difficulty=None,
            picked=[],
            scores=[],
            seconds=dict(train=4.0, evaluate=1.0),
        )
        for at, score in enumerate(scores)
    ]
    return dict(version=1, initial=[start], rounds=rounds)


def outcome_with(folder, picks=10, rounds=3, classes=CLASSES):
    """A detection run whose files are named like its classes. Each image is green, and has one box."""
    count = picks * rounds
    names = [f"{classes[at % len(classes)]} {at}.png" for at in range(count)]
    Image.new("RGB", (400, 200), GREEN).save(path := folder / "green.png")
    images = Images(names, [str(path)] * count, np.tile([400, 200], (count, 1)), np.zeros(count, int))
    boxes = np.tile([100.0, 50, 300, 150], (count, 1))
    columns = np.ones(count, int), np.arange(count) % len(classes), boxes, np.zeros(count, bool), np.ones(count)
    results = results_with(np.linspace(0.2, 0.5, rounds)) | dict(initial=names[:picks])
    for at, one in enumerate(results["rounds"], 1):
        one["per_class"] = dict(zip(classes, np.linspace(0.1, 0.9, len(classes)).tolist(), strict=True))
        one["class_difficulty"] = {name: 1 - value for name, value in one["per_class"].items()}
        one["picked"] = names[at * picks : (at + 1) * picks]
        one["scores"] = [{"dcus": -0.25, "rank": rank + 1} for rank in range(len(one["picked"]))]
    return SimpleNamespace(results=results, labelled=Dataset(images, tuple(classes), *columns))
