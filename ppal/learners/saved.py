"""What any detector has saved, as a predictor."""

from collections.abc import Collection
from pathlib import Path

from ppal.datasets import Images
from ppal.learners.plugs import Predictor
from ppal.predictions import Pool, Predictions
from ppal.predictions.pools import on_images
from ppal.predictions.saved import read_saved
from ppal.progress import Progress


class SavedPredictions(Predictor):
    """COCO results, YOLO files or ppal's shards, of some of `images`. `index` is a COCO file that explains the ids."""

    def __init__(
        self,
        path: Path,
        images: Images,
        classes: tuple[str, ...],
        index: Path | None,
        unreadable: Collection[str],
        progress: Progress,
    ) -> None:
        self._pool, self.classes = read_saved(
            path.expanduser(), images, unreadable, index and index.expanduser(), classes, progress
        )
        first = next(self._pool.shards())
        self.columns = {*first.instance_columns, *first.image_columns}

    def predict(self, images: Images) -> Predictions:
        return on_images(self._pool, images.names)

    def saved(self) -> Pool:
        return self._pool
