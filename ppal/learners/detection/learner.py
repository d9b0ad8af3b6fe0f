"""The detection learner."""

from collections.abc import Iterator, Mapping, Sequence, Set
from copy import deepcopy
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.roi_heads.bbox_heads import BBoxHead
from mmdet.registry import MODELS
from mmdet.utils import register_all_modules
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.logging import MMLogger
from mmengine.model import revert_sync_batchnorm
from mmengine.runner import set_random_seed
from torch import nn
from torch.utils.data import DataLoader

from ppal.arrays import Floats
from ppal.datasets import Dataset, Images
from ppal.errors import PpalError, explained, some
from ppal.learners.detection import metrics
from ppal.learners.detection.data import UnlabelledImages, training_set
from ppal.learners.detection.difficulty import matched_difficulty
from ppal.learners.detection.hooks import ClassDifficultyHook
from ppal.learners.detection.recipes import without_flips
from ppal.learners.detection.tables import batch_table
from ppal.learners.detection.taps import BoxTap, choose_box_tap, choose_positive_tap
from ppal.learners.engine import runner
from ppal.learners.engine.checkpoints import DIFFICULTY_KEY, read_checkpoint
from ppal.learners.engine.configs import type_name
from ppal.learners.engine.precision import in_bfloat16, in_float32, uses_bfloat16
from ppal.learners.engine.sampling import derive_seed, share_of_batch
from ppal.learners.protocol import TASK_COLUMNS, Evaluation, LearnerSettings, Request
from ppal.learners.ranks import Ranks
from ppal.predictions import Predictions
from ppal.progress import Progress


class DetectionLearner:
    """Any MMDetection 3 box detector, from a config whose heads fit `classes`.

    Building one tries the config on the `sample` image, so that its faults show before any training.
    """

    truth_columns: Set[str] = frozenset({"boxes"})
    model_file = runner.MODEL_FILE

    def __init__(
        self,
        config: Config,
        settings: LearnerSettings,
        classes: tuple[str, ...],
        sample: Images,
        ranks: Ranks,
        progress: Progress,
    ) -> None:
        self._config = config if settings.flip else without_flips(config)
        self._settings, self._classes = settings, classes
        self._ranks, self._progress = ranks, progress
        self._bfloat16 = uses_bfloat16(settings.precision, ranks.device)
        self._loading = config.get("val_dataloader") or config.get("test_dataloader") or {}
        self.batch_size: int = self._loading.get("batch_size", 1)
        self.metric_names: Sequence[str] = metrics.COCO_METRICS if settings.metric == "coco" else metrics.VOC_METRICS
        register_all_modules()
        runner.quiet(MMLogger.get_current_instance())
        with explained("the config does not give a working detector"):
            self._model = revert_sync_batchnorm(self._build()).eval()
            self._tap = self._choose_tap(sample)
        self.columns: Set[str] = TASK_COLUMNS["detection"] - (set() if self._tap.has_probs else {"probs"})

    def describe(self) -> str:
        positives = choose_positive_tap(self._model)
        difficulty = positives.description if positives else "predictions matched to the labelled boxes"
        return (
            f"{type(self._model).__name__} on {self._ranks.size} × {self._ranks.device.partition(':')[0]} in "
            f"{'bfloat16' if self._bfloat16 else 'float32'}; box tap: {self._tap.description}; "
            f"class difficulty from {difficulty}"
        )

    def check_training(self, sample: Dataset) -> None:
        """Raise now what `fit` would raise at its start. This also fetches the pretrained weights."""
        with explained("the config cannot be trained"):
            share_of_batch(self._config.train_dataloader.batch_size, self._ranks)
            runner.check_schedule(self._config, self._model)
            training_set(self._config, sample)[0][0]
        if self._config.get("load_from"):
            read_checkpoint(self._config.load_from)
        else:
            with explained("cannot load the pretrained weights (with no network, set load_from to a local checkpoint)"):
                self._model.init_weights()

    def fit(self, labelled: Dataset, folder: Path, number: int, start: Path | None) -> None:
        seed = derive_seed(self._settings.seed, number)
        set_random_seed(seed)
        model = self._build()
        if start or self._config.get("load_from"):
            model.backbone.is_init = True  # these weights are about to be replaced, so do not fetch them
        configured = any(type_name(hook) == "ClassDifficultyHook" for hook in self._config.get("custom_hooks") or [])
        runner.train(
            model,
            *training_set(self._config, labelled),
            config=self._config,
            settings=self._settings,
            folder=folder,
            seed=seed,
            start=start,
            hooks=[] if configured else [ClassDifficultyHook()],
            ranks=self._ranks,
            progress=self._progress,
        )

    def load(self, model: Path) -> Floats | None:
        checkpoint = read_checkpoint(model)
        trained_on = tuple(checkpoint["meta"].get("dataset_meta", {}).get("classes") or self._classes)
        if trained_on != self._classes:
            raise PpalError(
                f"{model} was trained on the classes {some(trained_on)}; the data has {some(self._classes)}"
            )
        with explained(f"{model} does not fit the config's model"):
            missing = self._model.load_state_dict(checkpoint["state_dict"], strict=False).missing_keys
        if missing:
            raise PpalError(f"{model} does not fit the config's model: it lacks {some(missing, 3)}")
        return checkpoint[DIFFICULTY_KEY]["value"].numpy() if DIFFICULTY_KEY in checkpoint else None

    def predict(self, chunks: Sequence[Images], requests: Mapping[str, Request]) -> Iterator[dict[str, Predictions]]:
        # Images of like shape share a batch, which keeps the padding small.
        orders = [np.argsort(chunk.sizes[:, 0] / chunk.sizes[:, 1], kind="stable") for chunk in chunks]
        plans = [np.split(order, range(self.batch_size, len(order), self.batch_size)) for order in orders]
        loader: DataLoader = DataLoader(
            UnlabelledImages(self._config, chunks),  # type: ignore[arg-type]
            batch_sampler=[[(i, row) for row in rows.tolist()] for i, plan in enumerate(plans) for rows in plan],
            collate_fn=pseudo_collate,
            num_workers=self._loading.get("num_workers", 0),
        )
        batches = iter(loader)
        for chunk, order, plan in zip(chunks, orders, plans, strict=True):
            parts = [
                self._predict_batch([chunk.names[row] for row in rows], batch, requests)
                for rows, batch in zip(plan, islice(batches, len(plan)), strict=True)
            ]
            yield {key: Predictions.concat([part[key] for part in parts]).take(order.argsort()) for key in requests}

    def evaluate(self, predictions: Predictions, truth: Dataset) -> Evaluation:
        return (metrics.coco_ap if self._settings.metric == "coco" else metrics.voc07_ap)(predictions, truth)

    def measure_difficulty(self, predictions: Predictions, truth: Dataset) -> Floats:
        return matched_difficulty(predictions, truth)

    @torch.no_grad()
    def _predict_batch(self, names: list[str], batch: Any, requests: Mapping[str, Request]) -> dict[str, Predictions]:
        with self._tap:
            samples = self._model.test_step(batch)
            return {
                key: batch_table(names, samples, self._tap, request, self._settings.scoring, len(self._classes))
                for key, request in requests.items()
            }

    @torch.no_grad()
    def _choose_tap(self, sample: Images) -> BoxTap:
        batch = pseudo_collate([UnlabelledImages(self._config, [sample])[0, 0]])
        tap = choose_box_tap(self._model, lambda: self._model.test_step(deepcopy(batch)))
        with tap:
            self._model.test_step(batch)
        return tap

    def _build(self) -> Any:
        device = self._ranks.device
        model = MODELS.build(deepcopy(self._config.model)).to(device)
        if self._bfloat16:
            for layer in model.modules():
                if isinstance(layer, nn.Conv2d):
                    layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
            model.extract_feat = in_bfloat16(model.extract_feat, device)
            for head in [layer for layer in model.modules() if isinstance(layer, BaseDenseHead | BBoxHead)]:
                head.forward = in_bfloat16(head.forward, device)
                for name, layer in head.named_children():
                    if "reg" in name and isinstance(layer, nn.Conv2d | nn.Linear):  # 8 bits are too few for a box
                        layer.forward = in_float32(layer.forward, device)  # type: ignore[method-assign]
        return model
