"""What the round asks of a model. A `Predictor` gives tables, and a `Trainer` makes a predictor from labels."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
lazy from mmengine.config import Config

from ppal.arrays import Floats
from ppal.datasets import Dataset, Images
from ppal.datasets.decoding import decoded
from ppal.files import write_bytes
from ppal.learners import metrics
from ppal.learners.protocol import MODEL_FILE, Evaluation, LearnerSettings, Request, Training
from ppal.predictions import Pool, Predictions
from ppal.progress import Progress
lazy from ppal.learners.engine.configs import config_text, import_custom_modules, with_options
lazy from ppal.learners.ranks import Ranks


class Predictor(ABC):
    """A model that is ready: it turns images into `Predictions`.

    Write `predict`, and name in `columns` what its tables hold beside labels and scores. Where a detector has no
    features, crops of its boxes are embedded in their place. A class that is registered by itself, with no `Trainer`,
    is built with the list of class names, and is never trained.

    Example:
        >>> import ppal
        >>> @ppal.register_model("whole-image")
        ... class WholeImage(ppal.Predictor):
        ...     def __init__(self, classes):
        ...         self.classes = classes
        ...     def predict(self, images):
        ...         found = [dict(boxes=[[0, 0, *size]], scores=[0.5], labels=[0]) for size in images.sizes]
        ...         return ppal.Predictions.from_detections(images.names, found, num_classes=len(self.classes))
    """

    task: ClassVar[str] = "detection"
    columns: Set[str] = frozenset({"boxes"})
    batch_size = 16
    difficulty: Floats | None = None
    """(C,) in [0, 1], if training recorded it. Otherwise it is measured on the labelled images."""

    compares_in_one_pass = False
    """Its outputs are too large to store, so it is handed the model to compare with in the `Request`."""

    @abstractmethod
    def predict(self, images: Images) -> Predictions:
        """A row for each image, with its name as the id and its boxes in its own pixels.

        Args:
            images: at most `batch_size` images. `images.rgb(row)` decodes one.
        """

    def tables(self, chunks: Sequence[Images], requests: Mapping[str, Request]) -> Iterator[dict[str, Predictions]]:
        """For each chunk, a table for each request. An image that cannot be decoded is left out.

        Args:
            chunks: the images, in groups that no batch may cross.
            requests: the columns of each table. A model overrides this method to compute only those.
        """
        for chunk in chunks:
            readable = np.flatnonzero([decoded(chunk, row) is not None for row in range(len(chunk))])
            starts = range(0, len(readable), self.batch_size)
            parts = [self.predict(chunk.take(readable[start : start + self.batch_size])) for start in starts]
            table = Predictions.concat(parts) if parts else Predictions.empty([], 1)
            yield {key: request.cut(table) for key, request in requests.items()}

    def saved(self) -> Pool | None:
        """All its predictions, if it has them already. Then no pass is made, and other images are passed over."""
        return None


class Trainer(ABC):
    """A family of models: it trains one from labels, and loads one as a `Predictor`.

    Write `fit` and `load`, name the `task` and the predictors' `columns`, and register the class. Under several ranks,
    all of them call `prepare`, `fit` and `load`.

    Args:
        config: the whole MMEngine config. A family reads sections of its own from it.
        settings: the config's `al` section.
        sample: a few labelled images, with the task and the classes, to try the config on.
        ranks: the processes of the run, and this one's device.
        progress: where to report long work.

    Example:
        >>> import json, ppal
        >>> @ppal.register_model("mean-box")
        ... class MeanBox(ppal.Trainer):
        ...     def fit(self, training):
        ...         training.save(json.dumps(training.labelled.boxes.mean(0).tolist()).encode())
        ...     def load(self, model):
        ...         return OneBox(json.loads(model.read_text()), len(self.classes))
        >>> class OneBox(ppal.Predictor):
        ...     def __init__(self, box, num_classes):
        ...         self.found, self.num_classes = dict(boxes=[box], scores=[0.5], labels=[0]), num_classes
        ...     def predict(self, images):
        ...         found = [self.found] * len(images)
        ...         return ppal.Predictions.from_detections(images.names, found, num_classes=self.num_classes)
    """

    task: ClassVar[str] = "detection"
    columns: Set[str] = frozenset({"boxes"})

    def __init__(
        self, config: Config, settings: LearnerSettings, sample: Dataset, ranks: Ranks, progress: Progress
    ) -> None:
        self.config, self.settings, self.classes = config, settings, sample.classes
        self.ranks, self.progress = ranks, progress
        self.metric_names = metrics.names(sample.task, settings.metric)
        self.truth_columns = metrics.TRUTH_COLUMNS[sample.task]

    @abstractmethod
    def fit(self, training: Training) -> None:
        """Train a model, whose file must appear whole or not at all, as `training.save` sees to.

        Args:
            training: the labels, the pool's images, a seed, and the folder of the model.
        """

    @abstractmethod
    def load(self, model: Path) -> Predictor:
        """The model in a file.

        Args:
            model: a file that `fit` wrote, or the user's checkpoint.
        """

    def describe(self) -> str:
        """The model and how it runs, in one line."""
        return type(self).__name__

    def check_training(self, sample: Dataset) -> None:
        """Raise now what `fit` would raise at its start.

        Args:
            sample: a few labelled images.
        """

    def prepare(self, images: Sequence[Images], folder: Path) -> None:
        """Do, once, any work that no round changes.

        Args:
            images: all the images that will be trained or predicted on.
            folder: the folder of the run or the project.
        """

    def log(self, scores: Mapping[str, float], images: int, folder: Path) -> None:
        """Send a point of the learning curve to the config's logging back ends.

        Args:
            scores: the round's metrics.
            images: how many it was trained on.
            folder: the folder of the run or the project.
        """

    def evaluate(self, predictions: Predictions, truth: Dataset) -> Evaluation:
        """The task's metrics.

        Args:
            predictions: of the images of `truth`, in their order.
            truth: the labels.
        """
        return metrics.evaluate(predictions, truth, self.settings.metric)

    @classmethod
    def compose(cls, own: Config, model: str | None, options: Mapping[str, Any]) -> Config:
        """The whole config.

        Args:
            own: the user's config, which may be empty.
            model: what `--detector` names, unless that is the family itself.
            options: overrides by dotted key.
        """
        return import_custom_modules(with_options(own, options))

    @classmethod
    def set_classes(cls, config: Config, classes: tuple[str, ...]) -> None:
        """Make the config's model one for other classes.

        Args:
            config: the whole config, which is changed in place.
            classes: their names.
        """

    @classmethod
    def classes_of(cls, config: Config, checkpoint: Path, given: tuple[str, ...]) -> tuple[str, ...]:
        """The names of a checkpoint's classes; none if nothing tells them.

        Args:
            config: the whole config.
            checkpoint: the user's model.
            given: the names that the user gave.
        """
        return given

    @classmethod
    def export(cls, config: Config, model: Path, classes: tuple[str, ...], out: Path, progress: Progress) -> None:
        """Write `config.py` and `model.pth` for use elsewhere.

        Args:
            config: the whole config.
            model: the model's file.
            classes: the names of its classes.
            out: the folder of the export.
            progress: for notes to the user.
        """
        config.pop("load_from", None)
        write_bytes(out / "config.py", config_text(config).encode())
        shutil.copyfile(model, out / MODEL_FILE)


class Untrained(Trainer):
    """Stands in for the trainer of a predictor that has none."""

    def __init__(self, predictor: Predictor, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.predictor, self.columns = predictor, predictor.columns

    def fit(self, training: Training) -> None:
        """There is nothing to learn."""

    def load(self, model: Path) -> Predictor:
        return self.predictor

    def describe(self) -> str:
        return f"{type(self.predictor).__name__}, which is not trained"
