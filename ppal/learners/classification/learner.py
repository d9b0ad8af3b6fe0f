"""The classification learner."""

import zlib
from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from mmengine.config import Config
from mmengine.hooks import Hook
from torch.nn.functional import layer_norm

from ppal.arrays import Floats, Ints, in_groups
from ppal.datasets import Dataset, Images
from ppal.datasets.dataset import base_name
from ppal.errors import PpalError, explained, some
from ppal.learners import addons
from ppal.learners.classification.embeddings import Embeddings
from ppal.learners.classification.hooks import ClassifierDifficultyHook, UnknownClustersHook
from ppal.learners.classification.inputs import Pixels, TrainingSet
from ppal.learners.classification.model import Backbone, Classifier
from ppal.learners.classification.recipes import ModelSection, compose
from ppal.learners.engine.keeping import ClassRows
from ppal.learners.engine.learner import EngineLearner, Inputs, stack_levels
from ppal.learners.engine.precision import channels_last
from ppal.learners.engine.replay import Replayed
from ppal.learners.engine.sampling import derive_seed, share_of_batch
from ppal.learners.protocol import TASK_COLUMNS, LearnerSettings, Request
from ppal.learners.ranks import Ranks
from ppal.predictions import Predictions
from ppal.progress import Progress

_EMBEDDING_BATCH = 64


def _with_input_size(section: ModelSection) -> ModelSection:
    """Settle `size`. A model that is built for one size, such as a ViT, keeps its own unless another is asked for."""
    fixed = timm.create_model(section.backbone, **section.options).pretrained_cfg.get("fixed_input_size")
    if fixed and section.size:
        return section.model_copy(update={"options": {"img_size": section.size} | section.options})
    return section if fixed else section.model_copy(update={"size": section.size or section.flexible_size})


class ClassificationLearner(EngineLearner):
    """Any timm model, trained whole, or frozen under a head that trains on its cached embeddings."""

    task = "classification"

    def __init__(
        self, config: Config, settings: LearnerSettings, sample: Dataset, ranks: Ranks, progress: Progress
    ) -> None:
        super().__init__(config, settings, sample, ranks, progress)
        section = ModelSection.parse("model", config.model)
        if section.num_classes not in (None, len(sample.classes)):
            raise PpalError(f"the config has num_classes={section.num_classes}; the data has {some(sample.classes)}")
        if not timm.is_model(section.backbone) and ":" not in section.backbone:
            raise PpalError(f"unknown model {section.backbone!r}; timm.list_models() has the names")
        with explained(f"the config does not give a working {section.backbone}"):
            self._section = section = _with_input_size(section)
            torch.manual_seed(0)  # a frozen model with no pretrained weights must be the same in every sitting
            backbone = self._backbone()
            data_config = timm.data.resolve_model_data_config(backbone.net)
            self._plain = Pixels(section, data_config, augment=False, flip=False)
            self._augmented = Pixels(section, data_config, augment=True, flip=settings.flip)
            self._input_shape: tuple[int, ...] = 3, self._plain.size, self._plain.size
            if section.frozen:
                backbone.load_pretrained()
                self._frozen = backbone.to(ranks.device).eval()
                self._input_shape = tuple(self._embed(sample.images)[1].shape[1:])
            self._model = self._build().eval()
        recipe = section.model_dump(include={"backbone", "pretrained", "small_stem", "options", "size", "mean", "std"})
        self._embeddings = Embeddings(self._embed, [recipe, self._bfloat16]) if section.frozen else None
        lacking = addons.COLUMNS - self._model.addons.columns
        lacking |= set() if self._model.network.dropouts() else {"dropout_probs"}
        self.columns: Set[str] = TASK_COLUMNS["classification"] - lacking

    def describe(self) -> str:
        mode = "frozen, under a head that trains on its embeddings" if self._embeddings else "trained whole"
        return f"{self._section.backbone} at {self._plain.size} pixels {self._hardware()}; {mode}"

    def check_training(self, sample: Dataset) -> None:
        embeddings, self._embeddings = self._embeddings, None  # there are none yet, so try the pixels
        super().check_training(sample)
        self._embeddings = embeddings
        if share_of_batch(self.config.train_dataloader.batch_size, self.ranks) < 2 and not embeddings:
            raise PpalError("train_dataloader.batch_size must give each rank at least 2 images, for batch norm")

    def prepare(self, images: Sequence[Images], folder: Path) -> None:
        if self._embeddings:
            self._embeddings.fill(images, self.settings.cache(folder), self.ranks, self.progress)

    @classmethod
    def compose(cls, own: Config, model: str | None, options: Mapping[str, Any]) -> Config:
        return compose(own, options)

    def _backbone(self) -> Backbone:
        backbone = Backbone(self._section, self._bfloat16)
        if self._bfloat16:
            channels_last(backbone)
        return backbone

    def _build(self, pretrained: bool = True, labelled: Dataset | None = None) -> Classifier:
        backbone = None if self._section.frozen else self._backbone()
        parts = self._section, backbone, self._input_shape, len(self.classes), self.settings.addons
        model = Classifier(*parts, pretrained).to(self.ranks.device)
        if isinstance(labelled, Replayed):
            model.untaught = np.setdiff1d(np.arange(len(self.classes)), labelled.labels).tolist()
        return model

    def _training_set(self, labelled: Dataset, unlabelled: Images) -> tuple[Any, Ints]:
        # Once the whole pool is labelled, its images stand in for unlabelled ones.
        others = (unlabelled or labelled.images) if self._model.addons.uses_unlabelled else None
        sources = self._embeddings or self._augmented, self._embeddings or self._plain
        return TrainingSet(*sources, labelled, others), np.zeros(len(labelled), np.int64)

    def _hooks(self) -> list[Hook]:
        open_set = sorted(addons.OPEN_SET & set(self.settings.addons))
        return [ClassifierDifficultyHook(), *(UnknownClustersHook(name, self.batch_size) for name in open_set)]

    def _class_rows(self) -> dict[str, ClassRows]:
        return dict.fromkeys(("network.fc.weight", "network.fc.bias"), ClassRows())

    def _inputs(self, chunks: Sequence[Images]) -> Any:
        return Inputs(self._embeddings or self._plain, chunks)

    @torch.no_grad()
    def _embed(self, images: Images) -> tuple[Ints, Floats]:
        """The rows that can be decoded, and their embeddings at a scale at which one learning rate suits any model."""
        plan, kept, parts = in_groups(np.arange(len(images)), _EMBEDDING_BATCH), [], []
        for rows, batch in self._batches([images], [plan], Inputs(self._plain, [images])):
            if rows:
                kept += rows
                embeddings = self._frozen(torch.stack(batch).to(self.ranks.device))[-1]
                parts.append(layer_norm(embeddings, embeddings.shape[1:]))
        return np.array(kept, np.int64), torch.cat(parts or [torch.zeros(0, 0)]).cpu().numpy()

    def _predict_batch(self, names: list[str], batch: Any, requests: Mapping[str, Request]) -> dict[str, Predictions]:
        wanted = {column for request in requests.values() for column in request.columns}
        seen = self._model.network(torch.stack(batch).to(self.ranks.device))
        probs = seen.logits.softmax(1)
        per_image = {"embedding": seen.features, "pyramid": stack_levels(seen.stages)}
        per_image |= self._model.addons.predict(seen)
        per_instance = {}
        if "dropout_probs" in wanted:
            batch_id = zlib.crc32(ascii([base_name(name) for name in names]).encode())  # the same on any rank
            torch.manual_seed(derive_seed(self.settings.seed, batch_id))
            per_instance["dropout_probs"] = self._model.network.sample_probs(seen, self._section.dropout_passes)
        scores, labels = probs.max(1)
        table = Predictions(
            names,
            np.ones(len(names), np.int64),
            labels,
            scores,
            probs,
            features=seen.features,
            num_classes=len(self.classes),
            probs_kind="softmax",
            image_columns={name: column for name, column in per_image.items() if name in wanted},
            instance_columns=per_instance,
        )
        return {key: request.cut(table) for key, request in requests.items()}
