"""PAL (arXiv 2605.10349), as third-party notes describe it: it has not been checked against the paper or its code."""

from collections.abc import Callable

import numpy as np
from scipy.special import entr, expit
lazy import torch
lazy from sklearn.linear_model import LogisticRegression
lazy from torchvision.ops import box_iou

from ppal.arrays import Array, Bools, Floats, Ints, in_groups, owners, spans
from ppal.errors import PpalError
from ppal.predictions import Pool, Predictions
from ppal.predictions.members import MATCH_IOU
from ppal.strategies.base import Context, Needs, Picks, PoolSelector
from ppal.strategies.ccms import confident
from ppal.strategies.clusters import turns
from ppal.strategies.registry import register
from ppal.strategies.uncertainty import instance_entropy
from ppal.strategies.vectors import unit


def true_positives(found: Predictions, truth: Predictions) -> Bools:
    """(M,): from the highest score down, each detection claims the best free true box of its class."""
    boxes, true_boxes = (torch.tensor(table["boxes"]) for table in (found, truth))
    right = np.zeros(len(found.labels), bool)
    for mine, true in zip(spans(found.counts), spans(truth.counts), strict=True):
        overlap = box_iou(boxes[mine], true_boxes[true]).nan_to_num().numpy()
        overlap *= found.labels[mine, None] == truth.labels[true]
        near = np.flatnonzero(overlap.max(1, initial=0) >= MATCH_IOU)
        for at in near[np.argsort(-found.scores[mine][near], kind="stable")]:
            if overlap[at].max() >= MATCH_IOU:
                right[mine.start + at] = True
                overlap[:, overlap[at].argmax()] = 0
    return right


def calibration(labelled: Predictions | None, truth: Predictions | None) -> Callable[[Predictions], Floats]:
    """Gives each detection of a table its chance of being true, by its class's regression on score and overlaps.

    A class that lacks true or false detections takes the regression of all classes. With none, the chance is the score.
    """
    if not labelled or not truth:
        return lambda table: table.scores
    true_row = {image: row for row, image in enumerate(truth.image_ids)}
    found = labelled.only({"boxes", "overlaps"}).take(np.flatnonzero([i in true_row for i in labelled.image_ids]))
    found = found.where(confident(found))
    right = true_positives(found, truth.take(np.array([true_row[image] for image in found.image_ids], np.int64)))
    if right.all() or not right.any():
        return lambda table: table.scores
    inputs = _inputs(found)
    mean, spread = inputs.mean(0), inputs.std(0).clip(min=1e-6)

    def fit(some: Bools | slice) -> Floats:
        model = LogisticRegression().fit((inputs[some] - mean) / spread, right[some])
        return np.append(model.coef_, model.intercept_)

    lines = np.tile(fit(slice(None)), (found.num_classes, 1))
    for label in np.intersect1d(found.labels[right], found.labels[~right]):
        lines[label] = fit(found.labels == label)
    return lambda table: expit(
        ((_inputs(table) - mean) / spread * lines[table.labels, :2]).sum(1) + lines[table.labels, 2]
    )


def _inputs(table: Predictions) -> Floats:
    return np.column_stack([table.scores, table["overlaps"]]).astype(np.float64)


def class_budgets(rarity: Floats, available: Ints, count: int) -> Ints:
    """`count` shared in proportion to `rarity` by Sainte-Laguë's rule. No class gets more than it has `available`."""
    offered = np.minimum(available, count)
    labels = owners(offered)
    quotients = rarity[labels] / (2 * turns(labels, labels) + 1)
    return np.bincount(labels[np.argsort(-quotients, kind="stable")[:count]], minlength=len(rarity))


def novelty(vectors: Floats, device: str) -> Floats:
    """1 − each row's highest cosine with a row above it. The first has none above, and ties with the most novel."""
    points = torch.tensor(unit(vectors), device=device)
    highest = np.empty(len(points))
    for rows in in_groups(np.arange(len(points)), 1024):
        first, stop = int(rows[0]), int(rows[-1]) + 1
        shifted = (points[first:stop] @ points[:stop].T).add_(1).tril_(first - 1)  # so that 0 is the least
        highest[rows] = shifted.amax(1).cpu().numpy() - 1
    highest[0] = highest[1:].min(initial=1)
    return 1 - highest


def _scaled(values: Floats) -> Floats:
    return (values - values.min()) / (np.ptp(values) or 1)


@register("pal")
class PAL(PoolSelector):
    """For each class, by its rarity, the images with a detection that is as likely false as true.

    It follows third-party notes on arXiv 2605.10349, and has not been checked against the paper or its code. It reads
    the detections with a score above 0.05, their `overlaps` (the boxes before NMS with IoU ≥ 0.5), and `pretrained`.

    1. For each class, a logistic regression on the score and `overlaps` tells true from false detections on the
       labelled images. An image's LIUS for a class is the largest entropy of that prediction, in bits.
    2. A class's rarity is r = 1 − ½(its share of the labelled boxes + its share of the pool's). Budgets follow r.
    3. Each class shortlists twice its budget by LIUS, and keeps the best by 0.9·LIUS + 0.04·(Σ r·H over the boxes + Σ r
       over the classes present) + 0.02·(1 − the highest `pretrained` cosine with an image ranked above). The last three
       terms are scaled to [0, 1] within the shortlist.

    These choices are ppal's own. A class that lacks true or false detections takes the regression of all classes, and
    with no labels the score stands in. The rarest class picks first, and a budget that a class cannot spend is shared
    out again. The embedding is `al.embedder`'s, a ResNet-18 by default, where the notes have a ViT.

    A pick's `for_class` is the class whose budget paid, or −1 for a filler; `lius` and `pal` are its scores for it.
    """

    needs = Needs(columns={"boxes", "overlaps", "pretrained"}, labelled=True)

    def select_among(self, pool: Pool, rows: Ints, count: int, context: Context) -> Picks:
        images, labels, lius, entropy, in_pool = _classes_in_images(pool, rows, context)
        known = np.bincount(context.truth.labels if context.truth else labels[:0], minlength=len(in_pool))
        rarity = 1 - (known / known.sum().clip(1) + in_pool / in_pool.sum().clip(1)) / 2
        content = [np.bincount(images, rarity[labels] * values, len(rows)) for values in (entropy, 1)]

        shuffled = context.rng.permutation(len(images))  # ties fall by seed
        order = shuffled[np.lexsort((-lius[shuffled], labels[shuffled]))]
        of_class = [order[span] for span in spans(np.bincount(labels, minlength=len(rarity)))]
        free, places = np.ones(len(rows), bool), np.full(len(rows), np.inf)
        scores = {"pal": np.zeros(len(rows)), "lius": np.zeros(len(rows)), "for_class": np.full(len(rows), -1)}
        # Classes share images, so one may find its own gone. What it cannot spend is shared out again.
        while free[images].any() and (left := count - int(np.count_nonzero(~free))):
            budgets = class_budgets(rarity, np.bincount(labels[free[images]], minlength=len(rarity)), left)
            for label in np.argsort(-rarity, kind="stable"):
                pairs = of_class[label][free[images[of_class[label]]]][: 2 * budgets[label]]
                if not len(pairs):
                    continue
                short, vectors = images[pairs], pool.take(rows[images[pairs]])["pretrained"]
                if vectors.ndim != 2:
                    raise PpalError(f"pretrained has shape {vectors.shape}; expected (images, width)")
                value = 0.9 * lius[pairs] + 0.04 * sum(_scaled(term[short]) for term in content)
                value += 0.02 * _scaled(novelty(vectors, context.device))
                best = np.argsort(-value, kind="stable")[: budgets[label]]
                taken = short[best]
                places[taken] = (np.arange(len(best)) + 0.5) / len(best) + (count - left)
                scores["pal"][taken], scores["lius"][taken] = value[best], lius[pairs[best]]
                scores["for_class"][taken], free[taken] = label, False
        shuffled = context.rng.permutation(len(rows))  # images with no detection only fill a shortfall
        picks = shuffled[np.argsort(places[shuffled], kind="stable")[:count]]
        return Picks(picks, {name: column[picks] for name, column in scores.items()})


def _classes_in_images(pool: Pool, rows: Ints, context: Context) -> tuple[Array, ...]:
    """For each class in each candidate: the candidate, the class, its LIUS and its boxes' summed entropy.

    Last comes the number of the candidates' boxes in each class.
    """
    chance_of, candidate = calibration(context.labelled, context.truth), np.full(len(pool), -1)
    candidate[rows] = np.arange(len(rows))
    parts, boxes, first = [], [], 0
    for shard in pool.shards():
        images, first = candidate[first + owners(shard.counts)], first + len(shard)
        keep, classes = confident(shard) & (images >= 0), shard.num_classes
        table = shard.only({"overlaps"}).where(keep)
        pairs, pair = np.unique(images[keep] * classes + table.labels, return_inverse=True)
        chance, lius = chance_of(table), np.zeros(len(pairs))
        np.maximum.at(lius, pair, (entr(chance) + entr(1 - chance)) / np.log(2))
        parts.append((*np.divmod(pairs, classes), lius, np.bincount(pair, instance_entropy(table), len(pairs))))
        boxes.append(np.bincount(table.labels, minlength=classes))
    return *map(np.concatenate, zip(*parts, strict=True)), np.sum(boxes, 0)
