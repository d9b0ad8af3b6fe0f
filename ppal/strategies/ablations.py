"""The distances that the PPAL paper compares CCMS with."""

import numpy as np

from ppal.arrays import Bools, Floats, owners
from ppal.errors import PpalError
from ppal.predictions import Predictions
from ppal.strategies.base import Context, Needs
from ppal.strategies.ccms import confident, has_detections
from ppal.strategies.medoids import MedoidSelector
from ppal.strategies.registry import register
from ppal.strategies.vectors import image_embedding, unit


def cosine_distance(maps: Floats) -> Floats:
    """(N, N): 1 − cosine, summed over the levels of (N, levels, D) vectors."""
    joined = unit(maps).reshape(len(maps), -1)
    distance = joined @ joined.T
    np.subtract(maps.shape[1], distance, out=distance)
    np.fill_diagonal(distance, 0)
    return distance.clip(0, None, out=distance)


def jaccard_distance(present: Bools) -> Floats:
    """(N, N): the Jaccard distance between the rows of an (N, C) mask, none of them empty."""
    sets = present.astype(np.float32)
    sizes = sets.sum(1)
    distance = sets @ sets.T
    for shared, size in zip(distance, sizes, strict=True):
        shared[:] = 1 - shared / (size + sizes - shared)
    return distance


@register("global")
class GlobalCosine(MedoidSelector):
    """Medoids under the cosine of the pooled last backbone map."""

    needs = Needs(columns={"embedding"})

    def distances(self, table: Predictions, context: Context) -> Floats:
        return cosine_distance(image_embedding(table)[:, None])


@register("fpn")
class PyramidCosine(MedoidSelector):
    """Medoids under the cosines of the pooled pyramid levels, summed."""

    needs = Needs(columns={"pyramid"})

    def distances(self, table: Predictions, context: Context) -> Floats:
        if table["pyramid"].ndim != 3:
            raise PpalError(f"pyramid has shape {table['pyramid'].shape}; expected (images, levels, width)")
        return cosine_distance(table["pyramid"])


@register("jaccard")
class Jaccard(MedoidSelector):
    """Medoids under the overlap of the sets of predicted classes."""

    def comparable(self, table: Predictions) -> Bools:
        return has_detections(table)

    def distances(self, table: Predictions, context: Context) -> Floats:
        seen = confident(table)
        present = np.zeros((len(table), table.num_classes), bool)
        present[owners(table.counts)[seen], table.labels[seen]] = True
        return jaccard_distance(present)
