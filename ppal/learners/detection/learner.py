"""The detection learner."""

import os
from collections.abc import Mapping, Sequence, Set
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet.models.dense_heads import DDODHead
from mmdet.registry import MODELS
from mmdet.utils import register_all_modules
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.hooks import Hook
from mmengine.model import revert_sync_batchnorm

from ppal.arrays import Ints, in_groups
from ppal.datasets import Dataset, Images
from ppal.errors import PpalError, explained
from ppal.learners import addons
from ppal.learners.detection import recipes
from ppal.learners.detection.addons import attach_addons
from ppal.learners.detection.class_rows import class_rows
from ppal.learners.detection.data import UnlabelledImages, training_set
from ppal.learners.detection.export import export_detector
from ppal.learners.detection.hooks import ClassDifficultyHook, LevelCountsHook
from ppal.learners.detection.ignoring import IgnoredRegions
from ppal.learners.detection.recipes import is_published_protocol, without_flips
from ppal.learners.detection.reduced import reduce_precision
from ppal.learners.detection.shortlist import can_shortlist, shortlist
from ppal.learners.detection.tables import batch_table, tapped_columns
from ppal.learners.detection.taps import DenseTap, choose_box_tap, choose_positive_tap
from ppal.learners.detection.transfers import small_losses_on_host, upload_without_waiting
from ppal.learners.engine.configs import type_name
from ppal.learners.engine.folding import fold, foldable
from ppal.learners.engine.keeping import ClassRows
from ppal.learners.engine.learner import EngineLearner
from ppal.learners.engine.replay import Replayed
from ppal.learners.protocol import TASK_COLUMNS, LearnerSettings, Request
from ppal.learners.ranks import Ranks
from ppal.predictions import Predictions
from ppal.progress import Progress

GPU_BATCH = 8
SHAPE_TOLERANCE = 0.04  # of the aspect ratio: 32 pixels in 800


class DetectionLearner(EngineLearner):
    """Any MMDetection 3 box detector, from a config whose heads fit the classes.

    Building one tries the config on an image of `sample`, so that its faults show before any training.
    """

    def __init__(
        self, config: Config, settings: LearnerSettings, sample: Dataset, ranks: Ranks, progress: Progress
    ) -> None:
        recipes.fit_classes(config, sample.classes)
        super().__init__(config if settings.flip else without_flips(config), settings, sample, ranks, progress)
        self._exact = settings.precision == "float32"  # then nothing is done that changes stock results by rounding
        self._own_batches = ranks.device != "cpu" and self.batch_size == 1 and not self._exact
        if self._own_batches:
            self._loading_threads = min(GPU_BATCH, os.cpu_count() or 1)
        chosen = settings.ignore_crowds
        self._ignores_crowds = not is_published_protocol(config) if chosen is None else chosen
        register_all_modules()
        with explained("the config does not give a working detector"):
            widths = self._prepare_for_prediction(sample.images)
        self._host = addons.Host("detection", widths)
        attach_addons(self._model, addons.create(settings.addons, self._host))
        lacking = addons.COLUMNS - self._model.addons.columns
        lacking |= set() if self._tap.has_probs else {"probs", "overlaps"}
        self.columns: Set[str] = TASK_COLUMNS["detection"] - lacking

    def describe(self) -> str:
        positives = choose_positive_tap(self._model)
        difficulty = positives.description if positives else "predictions matched to the labelled boxes"
        name = type(self._model).__name__
        return f"{name} {self._hardware()}; box tap: {self._tap.description}; class difficulty from {difficulty}"

    @classmethod
    def compose(cls, own: Config, model: str | None, options: Mapping[str, Any]) -> Config:
        if "model.frozen" in options or isinstance(options.get("model.backbone"), str):
            raise PpalError("the data is for detection, so --model and --frozen do not apply; use --detector")
        return recipes.compose(own, model, options)

    @classmethod
    def set_classes(cls, config: Config, classes: tuple[str, ...]) -> None:
        recipes.set_classes(config, classes)

    @classmethod
    def classes_of(cls, config: Config, checkpoint: Path, given: tuple[str, ...]) -> tuple[str, ...]:
        """Its own, or else `given`, or else the config's.

        A config that was cut down from a stock one often keeps the stock data set's names, and so do its checkpoints.
        """
        (count, configured), own = recipes.stated_classes(config), super().classes_of(config, checkpoint, ())
        left_over = own in configured and len(own) != count
        fitting = (names for names in configured if len(names) == count)
        return next(filter(None, (() if left_over else own, given, *fitting)), ())

    @classmethod
    def export(cls, config: Config, model: Path, classes: tuple[str, ...], out: Path, progress: Progress) -> None:
        export_detector(config, model, classes, out, progress)

    def _training_set(self, labelled: Dataset, unlabelled: Images) -> tuple[Any, Ints]:
        return training_set(self.config, labelled, reduce=not self._exact, crowds=self._crowds(labelled))

    def _crowds(self, labelled: Dataset) -> bool:
        """Whether crowds are ignored. A checkpoint's doubtful guesses rely on that."""
        return self._ignores_crowds or isinstance(labelled, Replayed)

    def _needs_masks(self, labelled: Dataset) -> bool:
        has_crowds = self._ignores_crowds and labelled.ignored.any()
        return bool(has_crowds or labelled.unchecked_classes().any() or isinstance(labelled, Replayed))

    def _hooks(self) -> list[Hook]:
        configured = any(type_name(hook) == "ClassDifficultyHook" for hook in self.config.get("custom_hooks") or [])
        counts_levels = isinstance(getattr(self._model, "bbox_head", None), DDODHead)
        return [ClassDifficultyHook()] * (not configured) + [LevelCountsHook()] * counts_levels

    def _class_rows(self) -> dict[str, ClassRows]:
        return class_rows(self.config, self._model, self.classes)

    def _inputs(self, chunks: Sequence[Images]) -> Any:
        return UnlabelledImages(self._loading, chunks, reduce=not self._exact)

    def _plan(self, chunk: Images) -> list[Ints]:
        """Stock configs predict one image at a time, which starves a GPU. Nearly equal shapes need no more padding."""
        if not self._own_batches:
            return super()._plan(chunk)
        shapes = (np.log(chunk.sizes[:, 0] / chunk.sizes[:, 1]) / SHAPE_TOLERANCE).round()
        return [rows for shape in np.unique(shapes) for rows in in_groups(np.flatnonzero(shapes == shape), GPU_BATCH)]

    def _predict_batch(self, names: list[str], batch: Any, requests: Mapping[str, Request]) -> dict[str, Predictions]:
        self._tap.columns = {column for request in requests.values() for column in tapped_columns(self._tap, request)}
        with self._tap:
            samples = self._model.test_step(batch)
            return {
                key: batch_table(names, samples, self._tap, request, len(self.classes))
                for key, request in requests.items()
            }

    @torch.no_grad()
    def _prepare_for_prediction(self, sample: Images) -> list[int]:
        """Build `_model` and try it on an image. Returns the widths of its pyramid."""
        model = self._model = revert_sync_batchnorm(self._build_detector(for_training=False)).eval()
        upload_without_waiting(model.data_preprocessor)
        batch = pseudo_collate([self._inputs([sample])[0, 0]])
        self._foldable: dict[str, str] = {}
        if not self._exact:
            self._foldable = foldable(model, model.extract_feat, model.data_preprocessor(deepcopy(batch))["inputs"])
            fold(model, self._foldable)
        self._tap = choose_box_tap(model, lambda: model.test_step(deepcopy(batch)))
        with self._tap:
            model.test_step(batch)
            return [level.shape[1] for level in self._tap.pyramid_maps]

    def _build(self, pretrained: bool = True, labelled: Dataset | None = None) -> Any:
        model = self._build_detector(for_training=True)
        if labelled and self._needs_masks(labelled):
            taught = np.isin(np.arange(len(self.classes)), labelled.labels[~labelled.ignored])
            IgnoredRegions(taught.tolist(), self._crowds(labelled), isinstance(labelled, Replayed)).attach(model)
        model.backbone.is_init = not pretrained  # `init_weights` passes over a module that is marked as done
        attach_addons(model, addons.create(self.settings.addons, self._host))
        on_gpu = self.ranks.device != "cpu"
        if not on_gpu:  # on a GPU, the many small kernels of each step's folding would cost what it saves
            fold(model, self._foldable, for_training=True)
        # Between ranks, stock losses average their counts over NCCL, which takes no tensor from the host.
        on_host = on_gpu and self.ranks.size == 1 and not model.addons
        on_host = on_host and isinstance(choose_positive_tap(model), DenseTap)
        if upload_without_waiting(model.data_preprocessor, labels_too=not on_host) and on_host:
            small_losses_on_host(model.bbox_head)
        return model

    def _build_detector(self, for_training: bool) -> Any:
        device = self.ranks.device
        model = MODELS.build(deepcopy(self.config.model)).to(device)
        dense = can_shortlist(getattr(model, "bbox_head", None))
        if dense and not for_training:
            shortlist(model.bbox_head)
        if device == "cpu" and can_shortlist(getattr(model, "rpn_head", None)):
            shortlist(model.rpn_head)
        if self._bfloat16:
            reduce_precision(model, device, widen_maps=not dense, widen_outputs=for_training or not dense)
        return model
