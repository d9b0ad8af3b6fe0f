"""Time COCO evaluation against pycocotools, and watch the growth of both metrics with the number of images.

The set is made up like COCO's val2017: 7 boxes and 100 detections an image, in 80 classes of very unequal sizes.
pycocotools is timed from its annotations and results in memory to the summary; ppal from its own tables.
"""

import argparse
import io
import json
from contextlib import redirect_stdout

import numpy as np
from measuring import hardware, header, row, seconds
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import ppal
from ppal.arrays import owners
from ppal.datasets import Dataset, Images
from ppal.datasets.coco import encode_coco
from ppal.learners.detection.metrics import coco_ap, voc07_ap


def made_up(count: int, classes: int, seed: int) -> tuple[ppal.Predictions, Dataset]:
    """Detections are jittered true boxes. A third have another class, and scores are rounded so that many tie."""
    rng, names = np.random.default_rng(seed), [f"{number}.jpg" for number in range(count)]
    shares = 1 / np.arange(1, classes + 1)
    labels = rng.choice(classes, 7 * count, p=shares / shares.sum())
    corners, sides = rng.uniform(0, 300, (len(labels), 2)), np.exp(rng.uniform(2, 5.7, (len(labels), 2)))
    boxes, images = (
        np.hstack([corners, corners + sides]),
        Images(names, names, np.full((count, 2), 600), labels[:count]),
    )
    crowds, kinds = rng.random(len(labels)) < 0.01, tuple(map(str, range(classes)))
    truth = Dataset(images, kinds, np.full(count, 7), labels, boxes, crowds, sides.prod(1))
    source = (7 * np.arange(count)[:, None] + rng.integers(7, size=(count, 100))).ravel()
    noise = rng.uniform(0, 0.45, len(source))
    found = boxes[source] + rng.uniform(-1, 1, (len(source), 4)) * noise[:, None] * np.tile(sides[source], 2)
    guessed = np.where(rng.random(len(source)) < 1 / 3, rng.permutation(labels[source]), labels[source])
    scores = (rng.random(len(source)) * (1 - 2 * noise) ** 2).round(3)
    return ppal.Predictions(names, [100] * count, guessed, scores, boxes=found, num_classes=classes), truth


def reference(found: ppal.Predictions, truth: Dataset) -> tuple[np.ndarray, float]:
    """pycocotools' six APs, and its time."""
    annotations, stats = json.loads(encode_coco(truth)) | {"info": {}}, []
    images, categories = (np.array([one["id"] for one in annotations[key]]) for key in ("images", "categories"))
    columns = images[owners(found.counts)], categories[found.labels], found.scores, found.boxes
    results = [
        {"image_id": image, "category_id": category, "score": score, "bbox": [x, y, x2 - x, y2 - y]}
        for image, category, score, (x, y, x2, y2) in zip(*(column.tolist() for column in columns), strict=True)
    ]

    def evaluate() -> None:
        coco = COCO()
        coco.dataset = annotations
        coco.createIndex()
        evaluation = COCOeval(coco, coco.loadRes(results), "bbox")
        for step in evaluation.evaluate, evaluation.accumulate, evaluation.summarize:
            step()
        stats.extend(evaluation.stats[:6])

    with redirect_stdout(io.StringIO()):
        took = seconds(evaluate)
    return np.array(stats), took


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(hardware())
    header("metric", "images", "ppal", "pycocotools", "ratio", "AP", "largest difference")
    for metric, classes in (coco_ap, 80), (voc07_ap, 20):
        for count in args.images // 10, args.images:
            tables, ours = made_up(count, classes, args.seed), []
            took = seconds(
                lambda metric=metric, tables=tables, ours=ours: ours.extend(metric(*tables).metrics.values())
            )
            cells = ["", "", f"{ours[0]:.4f}", ""]
            if metric is coco_ap and count == args.images:
                theirs, plain = reference(*tables)
                cells = [f"{plain:.1f} s", f"**{plain / took:.1f}×**", cells[2], f"{np.abs(theirs - ours).max():.0e}"]
            row(metric.__name__.removesuffix("_ap"), f"{count:,}", f"{took:.2f} s", *cells)


if __name__ == "__main__":
    main()
