"""Features for a detector that gives none: crops of its boxes, embedded."""

from pathlib import Path

import numpy as np

from ppal.arrays import in_groups
from ppal.datasets import Images
from ppal.files import atomic
from ppal.learners.pretrained.cache import fingerprint
from ppal.learners.pretrained.embedder import Embedder
from ppal.predictions import Predictions
from ppal.strategies.ccms import confident

_IMAGES_A_PART = 256


def add_crops(embedder: Embedder, images: Images, folder: Path, table: Predictions) -> None:
    """Give `table` the column `features`. Each part is kept in `folder`, for a restart.

    Only the confident boxes of `images` get a vector, since the others may be most of them.
    """
    rows_in_images = {name: row for row, name in enumerate(images.names)}
    rows = np.array([rows_in_images.get(str(name), -1) for name in table.image_ids], np.int64)
    counted = confident(table) & np.repeat(rows >= 0, table.counts)
    sure, parts = table.where(counted), []
    for group in in_groups(np.flatnonzero(rows >= 0), _IMAGES_A_PART):
        part, files = sure.take(group), images.take(rows[group])
        path = folder / f"{fingerprint(embedder.recipe, files.digests, part.counts, part['boxes'])}.npy"
        if not path.exists():
            with atomic(path) as scratch:
                np.save(scratch, embedder.crops(files, part).astype(np.float16))
        parts.append(np.load(path))
    table.instance_columns["features"] = features = np.zeros((len(counted), parts[0].shape[1]), np.float32)
    features[counted] = np.concatenate(parts)
