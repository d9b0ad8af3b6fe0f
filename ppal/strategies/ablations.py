"""The distances that the PPAL paper compares CCMS with."""

import numpy as np

from ppal.arrays import Bools, Floats, Ints, owners
from ppal.errors import PpalError
from ppal.predictions import Predictions
from ppal.strategies.base import Context, Needs
from ppal.strategies.ccms import confident, has_detections
from ppal.strategies.medoids import MedoidSelector, Metric
from ppal.strategies.registry import register
from ppal.strategies.vectors import image_embedding, unit


def cosine_metric(maps: Floats) -> Metric:
    """1 − cosine, summed over the levels of (N, levels, D) vectors."""
    joined = unit(maps).reshape(len(maps), -1)

    def between(rows: Ints, columns: Ints) -> Floats:
        distance = _products(joined, rows, columns)
        return np.subtract(maps.shape[1], distance, out=distance).clip(0, None, out=distance)

    return Metric(between)


def jaccard_metric(sets: Floats) -> Metric:
    """The Jaccard distance between the rows of an (N, C) array of 0 and 1. Two empty rows have none."""
    sizes = sets.sum(1)

    def between(rows: Ints, columns: Ints) -> Floats:
        distance, theirs = _products(sets, rows, columns), sizes[columns]
        for shared, size in zip(distance, sizes[rows], strict=True):
            shared[:] = 1 - shared / (size + theirs - shared)
        return distance

    return Metric(between)


def _products(vectors: Floats, rows: Ints, columns: Ints) -> Floats:
    theirs = vectors[: len(columns)] if np.array_equal(columns, np.arange(len(columns))) else vectors[columns]
    return (theirs if rows is columns else vectors[rows]) @ theirs.T


@register("global")
class GlobalCosine(MedoidSelector):
    """Medoids under the cosine of the pooled last backbone map."""

    needs = Needs(columns={"embedding"})

    def metric(self, table: Predictions, context: Context) -> Metric:
        return cosine_metric(image_embedding(table)[:, None])


@register("fpn")
class PyramidCosine(MedoidSelector):
    """Medoids under the cosines of the pooled pyramid levels, summed."""

    needs = Needs(columns={"pyramid"})

    def sketch(self, table: Predictions) -> Floats:
        return unit(self._maps(table)).reshape(len(table), -1)

    def metric(self, table: Predictions, context: Context) -> Metric:
        return cosine_metric(self._maps(table))

    def _maps(self, table: Predictions) -> Floats:
        if table["pyramid"].ndim != 3:
            raise PpalError(f"pyramid has shape {table['pyramid'].shape}; expected (images, levels, width)")
        return table["pyramid"]


@register("jaccard")
class Jaccard(MedoidSelector):
    """Medoids under the overlap of the sets of predicted classes."""

    def comparable(self, table: Predictions) -> Bools:
        return has_detections(table)

    def sketch(self, table: Predictions) -> Floats:
        seen = confident(table)
        present = np.zeros((len(table), table.num_classes), np.float32)
        present[owners(table.counts)[seen], table.labels[seen]] = 1
        return present

    def metric(self, table: Predictions, context: Context) -> Metric:
        return jaccard_metric(self.sketch(table))
