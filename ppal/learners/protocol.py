"""What the loop asks of a learner, whatever the task."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Protocol

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

from ppal.arrays import Floats
from ppal.datasets import Dataset, Images
from ppal.predictions import Predictions

TASK_COLUMNS = {
    "detection": frozenset({"labels", "scores", "probs", "softmax", "boxes", "features", "embedding", "pyramid"}),
}
"""The columns that each task's learner can supply. One model may lack some."""


class Scoring(BaseModel):
    """How the detections that a scorer reads differ from those that are evaluated. None keeps the model's own."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    nms_pre: PositiveInt | None = None
    nms_iou: Annotated[float, Field(gt=0, le=1)] | None = None
    max_per_img: PositiveInt | None = None
    min_size: Annotated[float, Field(ge=0)] | None = None
    max_aspect: Annotated[float, Field(gt=1)] | None = None


class LearnerSettings(BaseModel):
    """The part of a config's `al` section that a learner reads. `docs/running.md` describes each setting."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    seed: NonNegativeInt = 0
    flip: bool = True
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    min_epoch_steps: PositiveInt = 1
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 60
    metric: Literal["coco", "voc07"] = "coco"
    scoring: Scoring = Scoring()


@dataclass(frozen=True)
class Request:
    """One table wanted from a pass over images: its columns, and whether a scorer is to read it."""

    columns: Set[str]
    for_scorer: bool = False


@dataclass(frozen=True)
class Evaluation:
    """Fractions: the overall metrics, of which the first is the main one, and that one for each class."""

    metrics: dict[str, float]
    per_class: dict[str, float]


class Learner(Protocol):
    """All ranks call `fit`, `load` and `predict`. One rank calls the others."""

    columns: Set[str]
    """The columns that `predict` can supply."""

    truth_columns: Set[str]
    """The columns that `evaluate` and `measure_difficulty` read."""

    metric_names: Sequence[str]
    model_file: str
    batch_size: int
    """Images that `predict` takes at once."""

    def fit(self, labelled: Dataset, folder: Path, number: int, start: Path | None) -> None:
        """Train round `number` from new weights or from `start`, and write `folder / model_file` when it is done.

        Work that `folder` holds from an interrupted call is taken up, and gives the same model.
        """

    def load(self, model: Path) -> Floats | None:
        """Use this model from now on. Returns its class difficulty, if training recorded that."""

    def predict(self, chunks: Sequence[Images], requests: Mapping[str, Request]) -> Iterator[dict[str, Predictions]]:
        """For each chunk, a table for each request, from one forward pass. No batch crosses chunks."""

    def evaluate(self, predictions: Predictions, truth: Dataset) -> Evaluation:
        """Score predictions of the images of `truth`."""

    def measure_difficulty(self, predictions: Predictions, truth: Dataset) -> Floats:
        """Class difficulty from predictions of labelled images, for a model that recorded none."""
