"""The detection learner."""

from collections.abc import Mapping, Sequence, Set
from copy import deepcopy
from typing import Any

import torch
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.roi_heads.bbox_heads import BBoxHead
from mmdet.registry import MODELS
from mmdet.utils import register_all_modules
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.hooks import Hook
from mmengine.model import revert_sync_batchnorm
from torch import nn

from ppal.arrays import Floats, Ints
from ppal.datasets import Dataset, Images
from ppal.errors import explained
from ppal.learners import addons
from ppal.learners.detection import metrics
from ppal.learners.detection.addons import attach_addons
from ppal.learners.detection.data import UnlabelledImages, training_set
from ppal.learners.detection.difficulty import matched_difficulty
from ppal.learners.detection.hooks import ClassDifficultyHook
from ppal.learners.detection.recipes import without_flips
from ppal.learners.detection.shortlist import can_shortlist, shortlist
from ppal.learners.detection.tables import batch_table, tapped_columns
from ppal.learners.detection.taps import BoxTap, DenseTap, choose_box_tap, choose_positive_tap
from ppal.learners.detection.taps.boxes import DenseBoxTap
from ppal.learners.detection.transfers import small_losses_on_host, upload_without_waiting
from ppal.learners.engine.configs import type_name
from ppal.learners.engine.learner import EngineLearner
from ppal.learners.engine.precision import channels_last, in_bfloat16, in_float32
from ppal.learners.protocol import TASK_COLUMNS, Evaluation, LearnerSettings, Request
from ppal.learners.ranks import Ranks
from ppal.predictions import Predictions
from ppal.progress import Progress


class DetectionLearner(EngineLearner):
    """Any MMDetection 3 box detector, from a config whose heads fit the classes.

    Building one tries the config on an image of `sample`, so that its faults show before any training.
    """

    truth_columns: Set[str] = frozenset({"boxes"})

    def __init__(
        self, config: Config, settings: LearnerSettings, sample: Dataset, ranks: Ranks, progress: Progress
    ) -> None:
        super().__init__(config if settings.flip else without_flips(config), settings, sample.classes, ranks, progress)
        self.metric_names: Sequence[str] = metrics.COCO_METRICS if settings.metric == "coco" else metrics.VOC_METRICS
        register_all_modules()
        with explained("the config does not give a working detector"):
            self._model = revert_sync_batchnorm(self._build_detector()).eval()
            self._tap, widths = self._choose_tap(sample.images)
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

    def evaluate(self, predictions: Predictions, truth: Dataset) -> Evaluation:
        return (metrics.coco_ap if self._settings.metric == "coco" else metrics.voc07_ap)(predictions, truth)

    def measure_difficulty(self, predictions: Predictions, truth: Dataset) -> Floats:
        return matched_difficulty(predictions, truth)

    def _training_set(self, labelled: Dataset, unlabelled: Images) -> tuple[Any, Ints]:
        return training_set(self._config, labelled)

    def _hooks(self) -> list[Hook]:
        configured = any(type_name(hook) == "ClassDifficultyHook" for hook in self._config.get("custom_hooks") or [])
        return [] if configured else [ClassDifficultyHook()]

    def _inputs(self, chunks: Sequence[Images]) -> Any:
        return UnlabelledImages(self._loading, chunks)

    def _predict_batch(self, names: list[str], batch: Any, requests: Mapping[str, Request]) -> dict[str, Predictions]:
        self._tap.columns = {column for request in requests.values() for column in tapped_columns(self._tap, request)}
        with self._tap:
            samples = self._model.test_step(batch)
            return {
                key: batch_table(names, samples, self._tap, request, self._settings.scoring, len(self._classes))
                for key, request in requests.items()
            }

    @torch.no_grad()
    def _choose_tap(self, sample: Images) -> tuple[BoxTap, list[int]]:
        """The model's tap, and the widths of its pyramid."""
        batch = pseudo_collate([self._inputs([sample])[0, 0]])
        tap = choose_box_tap(self._model, lambda: self._model.test_step(deepcopy(batch)))
        if isinstance(tap, DenseBoxTap) and can_shortlist(tap.head):
            shortlist(tap.head)
        upload_without_waiting(self._model.data_preprocessor)
        with tap:
            self._model.test_step(batch)
            return tap, [level.shape[1] for level in tap.pyramid_maps]

    def _build(self, pretrained: bool = True) -> Any:
        model = self._build_detector()
        model.backbone.is_init = not pretrained  # `init_weights` passes over a module that is marked as done
        attach_addons(model, addons.create(self._settings.addons, self._host))
        # Between ranks, stock losses average their counts over NCCL, which takes no tensor from the host.
        alone_on_gpu = self._ranks.size == 1 and self._ranks.device != "cpu"
        on_host = alone_on_gpu and not model.addons and isinstance(choose_positive_tap(model), DenseTap)
        if upload_without_waiting(model.data_preprocessor, labels_too=not on_host) and on_host:
            small_losses_on_host(model.bbox_head)
        return model

    def _build_detector(self) -> Any:
        device = self._ranks.device
        model = MODELS.build(deepcopy(self._config.model)).to(device)
        if device == "cpu" and can_shortlist(getattr(model, "rpn_head", None)):
            shortlist(model.rpn_head)
        if self._bfloat16:
            channels_last(model)
            model.extract_feat = in_bfloat16(model.extract_feat, device)
            for head in [layer for layer in model.modules() if isinstance(layer, BaseDenseHead | BBoxHead)]:
                head.forward = in_bfloat16(head.forward, device)
                for name, layer in head.named_children():
                    if "reg" in name and isinstance(layer, nn.Conv2d | nn.Linear):  # 8 bits are too few for a box
                        layer.forward = in_float32(layer.forward, device)  # type: ignore[method-assign]
        return model
