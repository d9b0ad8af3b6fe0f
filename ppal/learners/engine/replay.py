"""A checkpoint's own guesses on the pool, as examples of the classes of which the labels have few.

They exist for the length of one training, and reach neither the ledger nor an evaluation.

A known class that is labelled in fewer than 20 images is topped up from a sample of 512 pool images. At most 200 images
are added, and they are at most half of an epoch. A guess must score above 0.3, and above every score that the
checkpoint gave the class in up to 128 labelled images that lack it. A replayed image teaches no background for a class
that people have labelled.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ppal.arrays import Bools, Floats, Ints, owners
from ppal.datasets import Dataset, Images
from ppal.defaults import MIN_SCORE
from ppal.predictions import Predictions

ENOUGH_IMAGES = 20  # a class that is labelled in this many needs no guesses
MOST_REPLAYED = 200
POOL_SAMPLE = 512
LABELLED_SAMPLE = 128
DOUBTFUL = 0.1  # a box from this score up that is not sure enough to teach is not taught as background either

type Predict = Callable[[Images], Predictions]
"""The checkpoint's predictions. An image that cannot be decoded is left out."""


@dataclass(frozen=True)
class Replayed(Dataset):
    """A training set for a checkpoint. A learner must not teach away a class of which it has no example."""


def with_replay(labelled: Dataset, pool: Images, known: Bools, predict: Predict, seed: int) -> Replayed:
    """`labelled`, and the pool's surest examples of each rare class among the (C,) `known` ones.

    Labelled images are repeated until they are at least half of the set.
    """
    counts = _presence(labelled).sum(0)
    wanted = np.where(known, ENOUGH_IMAGES - counts, 0).clip(0)
    if not (wanted.any() and pool):
        return Replayed(**vars(labelled))
    rng = np.random.default_rng(seed)
    least = _worst_mistakes(labelled.take(rng.permutation(len(labelled))[:LABELLED_SAMPLE]), predict).clip(MIN_SCORE)
    sample = pool.take(rng.permutation(len(pool))[:POOL_SAMPLE])
    found = predict(sample)
    found = found.take(_surest(_top_scores(found), least, wanted))
    # The checkpoint may miss what people label, so it is trusted to say what is absent only where they are silent.
    replay = _as_labels(found, sample, labelled, least, np.flatnonzero(~known | (counts > 0)))
    repeated = labelled.take(np.arange(max(len(labelled), len(replay))) % len(labelled))
    return Replayed(**vars(Dataset.concat([repeated, replay])))


def _presence(data: Dataset) -> Bools:
    """(N, C) whether each image has a box of each class that is not ignored."""
    present = np.zeros((len(data), len(data.classes)), bool)
    present[owners(data.counts)[~data.ignored], data.labels[~data.ignored]] = True
    return present


def _top_scores(found: Predictions) -> Floats:
    """(N, C) the best score of each class in each image."""
    top = np.zeros((len(found), found.num_classes), np.float32)
    np.maximum.at(top, (owners(found.counts), found.labels), found.scores)
    return top


def _worst_mistakes(labelled: Dataset, predict: Predict) -> Floats:
    """(C,) the checkpoint's best score for each class in the images in which people found none."""
    labelled = labelled.take(np.unique(labelled.images.names, return_index=True)[1])  # a bootstrap sample has repeats
    found = predict(labelled.images)
    labelled, top = labelled.take(_rows(found, labelled.images)), _top_scores(found)
    top[owners(labelled.counts), labelled.labels] = 0
    return top.max(0, initial=0, where=~labelled.unchecked_classes())


def _rows(found: Predictions, images: Images) -> Ints:
    return images.named([str(name) for name in found.image_ids])


def _surest(top: Floats, least: Floats, wanted: Ints) -> Ints:
    """The rows of each class's `wanted` best images above its `least` score. If too many, classes take turns."""
    order = np.argsort(-top, axis=0, kind="stable")
    fits = (np.take_along_axis(top, order, 0) > least) & (np.arange(len(top))[:, None] < wanted)
    return np.array(list(dict.fromkeys(order[fits].tolist()))[:MOST_REPLAYED], np.int64)


def _as_labels(found: Predictions, pool: Images, like: Dataset, least: Floats, may_be_missed: Ints) -> Dataset:
    """Guesses as labels. Doubtful boxes are ignored, and a class that `may_be_missed` is a crowd over the image."""
    images = pool.take(_rows(found, pool))
    frames = np.pad(images.sizes, [(0, 0), (2, 0)]).astype(np.float64)
    if like.task == "classification":
        rows, labels, boxes, ignored = owners(found.counts), found.labels, frames, np.zeros(len(found), bool)
    else:
        found = found.where(found.scores >= DOUBTFUL)
        crowds = np.arange(len(found)).repeat(len(may_be_missed))
        rows = np.concatenate([owners(found.counts), crowds])
        labels = np.concatenate([found.labels, np.tile(may_be_missed, len(found))])
        boxes = np.concatenate([found["boxes"] if len(found) else frames, frames[crowds]])
        ignored = np.concatenate([found.scores <= least[found.labels], np.ones(len(crowds), bool)])
    order, areas = np.argsort(rows, kind="stable"), (boxes[:, 2:] - boxes[:, :2]).prod(1)
    columns = labels[order], boxes[order], ignored[order], areas[order]
    return Dataset(images, like.classes, np.bincount(rows, minlength=len(images)), *columns, like.task)
