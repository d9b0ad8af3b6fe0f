"""A batch of images to label, and its manifest."""

import colorsys
import json
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ppal.arrays import Floats, owners, spans
from ppal.datasets import Dataset, Images
from ppal.datasets.assemble import mend
from ppal.datasets.documents import parse_json
from ppal.datasets.frames import UNKNOWN
from ppal.datasets.records import read_bytes
from ppal.errors import PpalError, explained
from ppal.files import write_bytes
from ppal.predictions import Predictions

MANIFEST = "manifest.json"
MANIFEST_VERSION = 2  # version 1 differs only in how its digests were made


@dataclass(frozen=True)
class Batch:
    name: str  # unique across projects
    task: str  # detection or classification
    classes: tuple[str, ...]
    images: Images  # in the order picked; their names are their ids
    suggestions: Predictions  # the pre-annotations, in the images' order
    reasons: list[dict[str, float]]

    def __post_init__(self) -> None:
        if self.task not in ("detection", "classification"):
            raise PpalError(f"batches are for detection and classification, not {self.task}")
        if not len(self.images) == len(self.suggestions) == len(self.reasons):
            raise PpalError("a batch needs suggestions and reasons for each of its images")
        if UNKNOWN in self.classes:
            raise PpalError(f"no class may be named {UNKNOWN}, which marks an image of no known class")

    def stem(self, row: int) -> str:
        """The name by which tools know an image: flat, unique, and no number, which CVAT would take for a frame's."""
        return f"{self._prefix}-{row + 1:04d}"

    @cached_property
    def _prefix(self) -> str:
        plain = re.sub("[^a-z0-9]+", "-", self.name.lower())
        return plain if plain.startswith("batch") else f"batch-{plain}"

    @property
    def sent(self) -> Dataset:
        """The pre-annotations as tools are given them: inside the frame, to a hundredth of a pixel."""
        return self._sent[0]

    @property
    def scores(self) -> Floats:
        """The confidence in each box of `sent`."""
        return self._sent[1]

    @cached_property
    def _sent(self) -> tuple[Dataset, Floats]:
        table = self.suggestions
        image_of = owners(table.counts)
        sizes = self.images.sizes[image_of]
        whole = self.task == "classification" or not len(image_of)
        written = np.pad(sizes, [(0, 0), (2, 0)]) if whole else table["boxes"]
        boxes, kept, _ = mend(written.astype(np.float64).round(2), sizes)
        boxes, counts = boxes[kept], np.bincount(image_of[kept], minlength=len(table))
        columns = table.labels[kept], boxes, np.zeros(len(boxes), bool), (boxes[:, 2:] - boxes[:, :2]).prod(1).round(2)
        return Dataset(self.images, self.classes, counts, *columns, self.task), table.scores[kept]

    @cached_property
    def suggested(self) -> list[list[tuple[str, list[float], float]]]:
        """`sent` for each image, as class, corners and score."""
        names = [self.classes[label] for label in self.sent.labels.tolist()]
        rows = list(zip(names, self.sent.boxes.tolist(), self.scores.astype(float).round(6).tolist(), strict=True))
        return [rows[span] for span in spans(self.sent.counts)]


def colour(label: int) -> str:
    """A class's colour, the same in every tool. Steps of the golden angle keep neighbours apart."""
    return "#" + bytes(round(255 * value) for value in colorsys.hsv_to_rgb(label * 0.381966 % 1, 0.85, 0.85)).hex()


def write_manifest(batch: Batch, folder: Path, root: Path) -> None:
    images = batch.images
    entries = [
        {
            "name": images.names[row],
            "path": Path(os.path.relpath(images.paths[row], root.expanduser())).as_posix(),
            "sent_as": batch.stem(row),
            "size": images.sizes[row].tolist(),
            "digest": int(images.digests[row]),
            "reasons": {name: float(value) if np.isfinite(value) else None for name, value in reasons.items()},
            "suggestions": [{"class": name, "box": box, "score": score} for name, box, score in batch.suggested[row]],
        }
        for row, reasons in enumerate(batch.reasons)
    ]
    content = {"version": MANIFEST_VERSION, "name": batch.name, "task": batch.task, "classes": batch.classes}
    write_bytes(folder / MANIFEST, json.dumps(content | {"images": entries}, ensure_ascii=False).encode())


def read_manifest(folder: Path, root: Path) -> Batch:
    """The batch in `folder`, whose images are now in `root`."""
    path = folder / MANIFEST
    content = parse_json(read_bytes(path), path)
    with explained(f"{path}: not a batch's manifest"):
        if content["version"] > MANIFEST_VERSION:
            raise PpalError(f"{path}: written by a later version of ppal; upgrade to read it")
        entries, classes = content["images"], tuple(content["classes"])
        images = Images(
            [entry["name"] for entry in entries],
            [os.path.abspath(root.expanduser() / entry["path"]) for entry in entries],  # noqa: PTH100  (links stay)
            np.array([entry["size"] for entry in entries], np.int64).reshape(-1, 2),
            np.array([entry["digest"] for entry in entries], np.int64),
        )
        found = [one for entry in entries for one in entry["suggestions"]]
        suggestions = Predictions(
            images.names,
            [len(entry["suggestions"]) for entry in entries],
            [classes.index(one["class"]) for one in found],
            [one["score"] for one in found],
            boxes=np.reshape([one["box"] for one in found], (-1, 4)) if content["task"] == "detection" else None,
            num_classes=max(1, len(classes)),
        )
        reasons = [{key: np.nan if v is None else v for key, v in entry["reasons"].items()} for entry in entries]
        return Batch(content["name"], content["task"], classes, images, suggestions, reasons)
