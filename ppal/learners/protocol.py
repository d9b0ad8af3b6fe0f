"""What the loop asks of a learner, whatever the task."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol

from pydantic import Field, NonNegativeInt, PositiveInt

from ppal.arrays import Floats
from ppal.datasets import Dataset, Images
from ppal.predictions import Predictions
from ppal.sections import Section

MODEL_FILE = "model.pth"
SNAPSHOT_FILE = "snapshot.pth"

_COMMON = frozenset({"labels", "scores", "probs", "softmax", "features", "embedding", "pyramid", "predicted_loss"})
_COMMON |= {"pretrained"}  # the loop supplies this one, whatever the model
TASK_COLUMNS = {
    "detection": _COMMON | {"boxes", "overlaps"},
    "classification": _COMMON | {"dropout_probs", "novelty", "one_vs_all", "centre_distances"},
    "segmentation": frozenset({"embedding", "pretrained", "pixel_entropy", "pixel_margin", "pixel_cod"}),
}
"""The columns that each task's learner can supply. One model may lack some."""

COLUMN_SOURCES = {
    "probs": "class probabilities, from a head with an exact tap",
    "dropout_probs": "dropout passes, from a classifier with model.dropout above 0",
    "novelty": "VAAL's discriminator, which is trained beside a classifier",
    "centre_distances": "clusters of the unknown images, which are formed beside a classifier",
    "one_vs_all": "one-vs-all heads, which are trained beside a classifier",
}
"""What it takes to have a column, for the error that one is missing."""


class Scoring(Section):
    """How the detections that a scorer reads differ from those that are evaluated. None keeps the model's own."""

    nms_pre: PositiveInt | None = None
    nms_iou: Annotated[float, Field(gt=0, le=1)] | None = None
    max_per_img: PositiveInt | None = None
    min_size: Annotated[float, Field(ge=0)] | None = None
    max_aspect: Annotated[float, Field(gt=1)] | None = None


class LearnerSettings(Section):
    """The part of a config's `al` section that a learner reads. `docs/running.md` describes each setting."""

    seed: NonNegativeInt = 0
    flip: bool = True
    ignore_crowds: bool | None = None  # None: yes, except in a published protocol, whose authors did not
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    min_epoch_steps: PositiveInt = 1
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 60
    metric: Literal["coco", "voc07"] = "coco"
    scoring: Scoring = Scoring()
    addons: dict[str, dict[str, Any]] = Field(default_factory=dict)
    embedder: str = "resnet18.a1_in1k"
    embedder_options: dict[str, Any] = Field(default_factory=dict)
    embedding_cache: Path | None = None

    def cache(self, folder: Path) -> Path:
        """Where a run or a project in `folder` keeps embeddings and what pretext tasks have learned."""
        return (self.embedding_cache or folder / "embeddings").expanduser()


@dataclass(frozen=True)
class Request:
    """One table wanted from a pass over images: its columns, and whether a scorer is to read it."""

    columns: Set[str]
    for_scorer: bool = False
    versus: Path | None = None  # a model to compare with, for a learner that `compares_in_one_pass`


@dataclass(frozen=True)
class Checkpoint:
    """A user's own model, with the names of its classes in its own order."""

    classes: tuple[str, ...]
    path: Path | None = None  # None: the config's `load_from`


@dataclass(frozen=True)
class Training:
    """One model to train. It goes to `folder / MODEL_FILE`."""

    labelled: Dataset
    unlabelled: Images
    folder: Path
    seed: int
    start: Path | None = None  # a model to train on from
    snapshot: bool = False  # also write SNAPSHOT_FILE, late in the training
    keeps: Checkpoint | None = None  # what this knew must not be forgotten; without `start`, training starts from it


@dataclass(frozen=True)
class Evaluation:
    """Fractions: the overall metrics, of which the first is the main one, and that one for each class."""

    metrics: dict[str, float]
    per_class: dict[str, float]


class Learner(Protocol):
    """All ranks call `prepare`, `fit`, `load` and `predict`. One rank calls the others."""

    columns: Set[str]
    """The columns that `predict` can supply."""

    truth_columns: Set[str]
    """The columns that `evaluate` and `measure_difficulty` read."""

    compares_in_one_pass: bool
    """Its outputs are too large to store, so it is handed the model to compare with in the `Request`."""

    metric_names: Sequence[str]
    batch_size: int
    """Images that `predict` takes at once."""

    def describe(self) -> str:
        """The model and how it runs, in one line."""

    def check_training(self, sample: Dataset) -> None:
        """Raise now what `fit` would raise at its start. This also fetches the pretrained weights."""

    def prepare(self, images: Sequence[Images], folder: Path) -> None:
        """Do, once, any work on all of a run's images that no round changes."""

    def fit(self, training: Training) -> None:
        """Train a model. Its file appears when it is done.

        Work that the folder holds from an interrupted call is taken up, and gives the same model.
        """

    def load(self, model: Path) -> Floats | None:
        """Use this model from now on. Returns its class difficulty, if training recorded that."""

    def predict(self, chunks: Sequence[Images], requests: Mapping[str, Request]) -> Iterator[dict[str, Predictions]]:
        """For each chunk, a table for each request, from one forward pass. No batch crosses chunks.

        An image that cannot be decoded is left out of the tables.
        """

    def evaluate(self, predictions: Predictions, truth: Dataset) -> Evaluation:
        """Score predictions of the images of `truth`."""

    def log(self, metrics: Mapping[str, float], images: int, folder: Path) -> None:
        """Send a round's metrics to the config's logging back ends, as a point of the learning curve."""

    def measure_difficulty(self, predictions: Predictions, truth: Dataset) -> Floats:
        """Class difficulty from predictions of labelled images, for a model that recorded none."""
