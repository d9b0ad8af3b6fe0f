"""Feature vectors, as several strategies need them."""

import numpy as np
from scipy.sparse import csr_array

from ppal.arrays import Floats, owners
from ppal.errors import PpalError
from ppal.predictions import Predictions


def squared_lengths(vectors: Floats) -> Floats:
    """Along the last axis, in float64, which no float32 vector overflows."""
    return np.einsum("...i,...i->...", vectors, vectors, dtype=np.float64)


def unit(vectors: Floats) -> Floats:
    """Scale the last axis to length 1, in float32. A zero vector stays zero, so its cosine with anything is 0."""
    length = np.sqrt(squared_lengths(vectors))[..., None]
    return np.divide(vectors, np.where(length > 0, length, 1), out=np.empty(vectors.shape, np.float32))


def image_embedding(table: Predictions) -> Floats:
    """(N, D): the `embedding` column, or else the score-weighted mean of each image's `features`."""
    if "embedding" in table:
        if table["embedding"].ndim != 2:
            raise PpalError(f"embedding has shape {table['embedding'].shape}; expected (images, width)")
        return table["embedding"].astype(np.float32)
    return pooled_features(table, table.scores)


def pooled_features(table: Predictions, weights: Floats) -> Floats:
    """(N, D): each image's mean of `features` under (M,) weights, and zeros if it has no instance."""
    images = owners(table.counts)
    weights = weights.astype(np.float64) + 1e-12  # weights that are all 0 count alike
    weights /= table.sum_per_image(weights)[images]
    mean = csr_array((weights.astype(np.float32), (images, np.arange(len(images)))), shape=(len(table), len(images)))
    return mean @ table["features"]
