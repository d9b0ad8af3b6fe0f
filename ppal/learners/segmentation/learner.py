"""The segmentation learner."""

from collections.abc import Iterator, Mapping, Sequence, Set
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.hooks import Hook
from torch import Tensor

from ppal.arrays import Ints
from ppal.datasets import Dataset, Images
from ppal.errors import explained
from ppal.learners.engine.checkpoints import read_checkpoint
from ppal.learners.engine.learner import EngineLearner, Inputs
from ppal.learners.engine.precision import channels_last
from ppal.learners.protocol import TASK_COLUMNS, LearnerSettings, Request
from ppal.learners.ranks import Ranks
from ppal.learners.segmentation.inputs import TrainingSet, padded, whole
from ppal.learners.segmentation.model import Segmenter, at_size
from ppal.learners.segmentation.pixels import pixel_mean
from ppal.learners.segmentation.recipes import ModelSection, compose
from ppal.predictions import Predictions
from ppal.progress import Progress


class SegmentationLearner(EngineLearner):
    """Its tables hold means over each image's pixels. For evaluation alone, their instances are `runs` of one label."""

    columns: Set[str] = TASK_COLUMNS["segmentation"]
    task = "segmentation"
    compares_in_one_pass = True
    _earlier: Any = None

    def __init__(
        self, config: Config, settings: LearnerSettings, sample: Dataset, ranks: Ranks, progress: Progress
    ) -> None:
        super().__init__(config, settings, sample, ranks, progress)
        self._section = ModelSection.parse("model", config.model)
        with explained(f"the config does not give a working {self._section.backbone}"), torch.no_grad():
            self._model = self._build().eval()
            self._model.network(padded([whole(self._section, sample.images, 0)["inputs"]]).to(ranks.device))

    def describe(self) -> str:
        return f"{self._section.backbone} under a pyramid decoder at {self._section.size} pixels {self._hardware()}"

    @classmethod
    def compose(cls, own: Config, model: str | None, options: Mapping[str, Any]) -> Config:
        return compose(own, options)

    def predict(self, chunks: Sequence[Images], requests: Mapping[str, Request]) -> Iterator[dict[str, Predictions]]:
        self._earlier = None
        if file := next((request.versus for request in requests.values() if request.versus), None):
            self._earlier = deepcopy(self._model)
            self._earlier.load_state_dict(read_checkpoint(file)["state_dict"])
        return super().predict(chunks, requests)

    def _build(self, pretrained: bool = True, labelled: Dataset | None = None) -> Segmenter:
        model = Segmenter(self._section, len(self.classes), self.settings.addons, self._bfloat16, pretrained)
        if self._bfloat16:
            channels_last(model)
        return model.to(self.ranks.device)

    def _training_set(self, labelled: Dataset, unlabelled: Images) -> tuple[Any, Ints]:
        others = (unlabelled or labelled.images) if self._model.addons.uses_unlabelled else None
        return TrainingSet(self._section, self.settings.flip, labelled, others), np.zeros(len(labelled), np.int64)

    def _hooks(self) -> list[Hook]:
        return []

    def _inputs(self, chunks: Sequence[Images]) -> Any:
        return Inputs(partial(whole, self._section), chunks)

    def _predict_batch(self, names: list[str], batch: Any, requests: Mapping[str, Request]) -> dict[str, Predictions]:
        wanted = {column for request in requests.values() for column in request.columns}
        inputs = padded(batch["inputs"]).to(self.ranks.device)
        now, before = self._model.network(inputs), self._earlier and self._earlier.network(inputs)
        means: dict[str, list[Tensor]] = {column: [] for column in wanted if column.startswith("pixel_")}
        runs = [(inputs.new_zeros(0), inputs.new_zeros(0))] * len(names)
        for row, (one, shape) in enumerate(zip(batch["inputs"], batch["shape"], strict=True)):
            logits, *earlier = (
                at_size(seen.logits[row, None], inputs.shape[2:])[0, :, : one.shape[1], : one.shape[2]]
                for seen in filter(None, (now, before))
            )
            for column, values in means.items():
                values.append(pixel_mean(column, logits.softmax(0), earlier[0].softmax(0) if earlier else None))
            if "runs" in wanted:
                labels = at_size(logits.permute(1, 2, 0)[None], shape.tolist()).argmax(1)
                runs[row] = labels.flatten().unique_consecutive(return_counts=True)
        labels, lengths = (torch.cat(column) for column in zip(*runs, strict=True))
        table = Predictions(
            names,
            [len(found) for found, _ in runs],
            labels,
            np.ones(len(labels)),
            num_classes=len(self.classes),
            image_columns={"embedding": now.stages[0]} | {name: torch.stack(values) for name, values in means.items()},
            instance_columns={"runs": lengths},
        )
        return {key: table.only(request.columns) for key, request in requests.items()}
