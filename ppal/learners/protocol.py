"""What passes between the round and a model, whatever the task."""

from collections.abc import Set
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from ppal.arrays import owners, starts
from ppal.datasets import Dataset, Images
from ppal.datasets.identity import file_digest
from ppal.files import write_bytes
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
    """The part of a config's `al` section that a learner reads. `docs/settings.md` describes each setting."""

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
    """One table wanted from a pass over images."""

    columns: Set[str]
    scoring: Scoring | None = None  # for a table that a scorer is to read
    versus: Path | None = None  # a model to compare with, for a predictor that `compares_in_one_pass`

    def fingerprint(self) -> list[Any]:
        return [
            sorted(self.columns),
            self.scoring and self.scoring.model_dump(),
            self.versus and file_digest(self.versus),
        ]

    def cut(self, table: Predictions) -> Predictions:
        """What is wanted of a table. The column `softmax` is `probs`, if those are one."""
        probs = {"probs"} if "softmax" in self.columns and table.probs_kind != "sigmoid" else set()
        return self.narrow(table).only({*self.columns, *probs})

    def narrow(self, table: Predictions) -> Predictions:
        """The instances that `scoring` keeps."""
        scoring = self.scoring or Scoring()
        if scoring.max_per_img and table.counts.max(initial=0) > scoring.max_per_img:
            images, kept = owners(table.counts), np.zeros(len(table.labels), bool)
            places = np.arange(len(images)) - starts(table.counts)[images]
            kept[np.lexsort((-table.scores, images))[places < scoring.max_per_img]] = True
            table = table.where(kept)
        if "boxes" in table and (scoring.min_size is not None or scoring.max_aspect):
            short, long = np.sort(table["boxes"][:, 2:] - table["boxes"][:, :2]).T
            large = short * long > (scoring.min_size or 0) ** 2
            table = table.where(large & (long < scoring.max_aspect * short) if scoring.max_aspect else large)
        return table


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

    def save(self, content: bytes) -> None:
        """Write the model's file, whole or not at all."""
        write_bytes(self.folder / MODEL_FILE, content)


@dataclass(frozen=True)
class Evaluation:
    """Fractions: the overall metrics, of which the first is the main one, and that one for each class."""

    metrics: dict[str, float]
    per_class: dict[str, float]
