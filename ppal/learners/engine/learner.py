"""The part of a learner that is the same for every task."""

import sys
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.hooks import Hook
from mmengine.logging import MMLogger
from mmengine.registry import VISBACKENDS
from mmengine.runner import set_random_seed
from torch import Tensor
from torch.nn.functional import pad
from torch.utils.data import DataLoader

from ppal.arrays import Floats, Ints, in_groups
from ppal.datasets import Dataset, Images
from ppal.datasets.decoding import decoded
from ppal.errors import PpalError, explained, some
from ppal.learners.engine import runner
from ppal.learners.engine.checkpoints import DIFFICULTY_KEY, read_checkpoint, stated_classes
from ppal.learners.engine.configs import type_name
from ppal.learners.engine.hooks import SnapshotHook
from ppal.learners.engine.keeping import ClassRows, KeepWeightsHook, KnownWeights
from ppal.learners.engine.precision import uses_bfloat16
from ppal.learners.engine.replay import with_replay
from ppal.learners.engine.sampling import share_of_batch
from ppal.learners.plugs import Predictor, Trainer
from ppal.learners.protocol import SNAPSHOT_FILE, LearnerSettings, Request, Training
from ppal.learners.ranks import Ranks
from ppal.predictions import Predictions
from ppal.progress import Progress
from ppal.threads import ahead

_REPLAY_CHUNK = 64


class EngineLearner(Trainer):
    """Trains on MMEngine's Runner, loads checkpoints and batches images. A subclass sets `_model`, which predicts."""

    _model: Any
    _loading_threads = 0  # if any, they prepare images for prediction in place of the config's workers
    _loaded: _Weights | None = None
    compares_in_one_pass = False

    def __init__(
        self, config: Config, settings: LearnerSettings, sample: Dataset, ranks: Ranks, progress: Progress
    ) -> None:
        super().__init__(config, settings, sample, ranks, progress)
        self._bfloat16 = uses_bfloat16(settings.precision, ranks.device)
        self._loading = config.get("val_dataloader") or config.get("test_dataloader") or {}
        self.batch_size: int = self._loading.get("batch_size", 1)
        runner.quiet(MMLogger.get_current_instance())

    @abstractmethod
    def _build(self, pretrained: bool = True, labelled: Dataset | None = None) -> Any:
        """A new model on the device, for `labelled`. Its `init_weights` fetches pretrained weights, if `pretrained`."""

    @abstractmethod
    def _training_set(self, labelled: Dataset, unlabelled: Images) -> tuple[Any, Ints]:
        """A dataset, and for each item a group; batches keep to one group where they can."""

    @abstractmethod
    def _hooks(self) -> list[Hook]:
        """The task's own training hooks."""

    @abstractmethod
    def _inputs(self, chunks: Sequence[Images]) -> Any:
        """A dataset of the model's inputs, whose items are (chunk, row)."""

    @abstractmethod
    def _predict_batch(self, names: list[str], batch: Any, requests: Mapping[str, Request]) -> dict[str, Predictions]:
        """A table for each request."""

    def _hardware(self) -> str:
        device = self.ranks.device.partition(":")[0]
        return f"on {self.ranks.size} × {device} in {'bfloat16' if self._bfloat16 else 'float32'}"

    def check_training(self, sample: Dataset) -> None:
        with explained("the config cannot be trained"):
            runner.check_schedule(self.config, self._model)
            share_of_batch(self.config.train_dataloader.batch_size, self.ranks)
            self._training_set(sample, sample.images)[0][0]
        if self.config.get("load_from"):
            own, given = self._model.state_dict(), read_checkpoint(self.config.load_from)["state_dict"]
            fitting = own.keys() & given.keys()
            if len(fitting) < len(own) / 2:  # MMEngine would log it, and train from nothing
                raise PpalError(f"{self.config.load_from} has only {len(fitting)} of the model's {len(own)} weights")
        else:
            with explained("cannot load the pretrained weights, which need a network once (or set load_from)"):
                self._model.init_weights()
            self._loaded = None
        scaling, batch = self.config.get("auto_scale_lr") or {}, self.config.train_dataloader.batch_size
        if scaling.get("base_batch_size", batch) != batch and not scaling.get("enable"):
            self.progress.note(
                f"The learning rate is meant for a total batch of {scaling['base_batch_size']}, and this run's "
                f"is {batch}. auto_scale_lr.enable=True would scale it."
            )

    def log(self, scores: Mapping[str, float], images: int, folder: Path) -> None:
        for backend in (self.config.get("visualizer") or {}).get("vis_backends") or []:
            if type_name(backend) != "LocalVisBackend":  # results.json is the local record
                writer = VISBACKENDS.build({**backend, "save_dir": str(folder / "curves")})
                writer.add_scalars({f"evaluation/{name}": value for name, value in scores.items()}, images)
                writer.close()

    def fit(self, training: Training) -> None:
        labelled, start, hooks = training.labelled, training.start, self._hooks()
        if training.snapshot:
            hooks.append(SnapshotHook(training.folder / SNAPSHOT_FILE))
        if (keeps := training.keeps) and (layers := self._class_rows()):
            path = keeps.path or Path(self.config.load_from)
            known = KnownWeights(read_checkpoint(path)["state_dict"], keeps.classes, self.classes, layers)
            labelled, start = self._with_replay(training, known), start or path
            hooks.append(KeepWeightsHook(known, set(labelled.labels[~labelled.ignored].tolist()), loads=start == path))
        set_random_seed(training.seed)
        runner.train(
            self._build(not (start or self.config.get("load_from")), labelled),
            *self._training_set(labelled, training.unlabelled),
            description=self.describe(),
            config=self.config,
            settings=self.settings,
            folder=training.folder,
            seed=training.seed,
            start=start,
            hooks=hooks,
            ranks=self.ranks,
            progress=self.progress,
        )

    def _class_rows(self) -> dict[str, ClassRows]:
        """The weights that have rows for each class. A learner that names none trains on from a checkpoint plainly."""
        return {}

    def _with_replay(self, training: Training, known: KnownWeights) -> Dataset:
        """The labels, and the checkpoint's guesses where they need them. `_model` is the checkpoint meanwhile."""

        def predict(images: Images) -> Predictions:
            chunks = [images.take(rows) for rows in in_groups(np.arange(len(images)), _REPLAY_CHUNK)]
            own, request = chunks[self.ranks.index :: self.ranks.size], {"all": Request(self.truth_columns)}
            shares = self.ranks.each(lambda: [tables["all"] for tables in self.predict(own, request)])
            tables = [table for turn in zip_longest(*shares) for table in turn if table]
            return Predictions.concat(tables or [Predictions.empty([], len(self.classes))])

        before = deepcopy(self._model.state_dict())
        self._model.load_state_dict(known.as_teacher(before), strict=False)
        is_known = np.isin(self.classes, known.known)
        labelled = with_replay(training.labelled, training.unlabelled, is_known, predict, training.seed)
        self._model.load_state_dict(before)
        return labelled

    @classmethod
    def classes_of(cls, config: Config, checkpoint: Path, given: tuple[str, ...]) -> tuple[str, ...]:
        return stated_classes(read_checkpoint(checkpoint)) or given

    @classmethod
    def set_classes(cls, config: Config, classes: tuple[str, ...]) -> None:
        config.model.pop("num_classes", None)

    def load(self, model: Path) -> Predictor:
        """There is one network, which holds the weights of the predictor that was last used."""
        if self._loaded and self._loaded.is_of(model):
            return self._loaded
        self._loaded = None
        checkpoint = read_checkpoint(model)
        known = stated_classes(checkpoint) or self.classes
        mismatch = PpalError(f"{model} was trained on the classes {some(known)}; the data has {some(self.classes)}")
        if len(known) == len(self.classes) and known != self.classes:
            raise mismatch
        with explained(f"{model} does not fit the config's model"):
            try:
                missing = self._model.load_state_dict(checkpoint["state_dict"], strict=False).missing_keys
            except RuntimeError as error:
                # Where the weights do fit, a list of another length is only the stock data set's, left in the config.
                raise (error if known == self.classes else mismatch) from None
        if missing:
            raise PpalError(f"{model} does not fit the config's model: it lacks {some(missing, 3)}")
        difficulty = checkpoint[DIFFICULTY_KEY]["value"].numpy() if DIFFICULTY_KEY in checkpoint else None
        self._loaded = _Weights(self, model, difficulty)
        return self._loaded

    def predict(self, chunks: Sequence[Images], requests: Mapping[str, Request]) -> Iterator[dict[str, Predictions]]:
        plans = [self._plan(chunk) for chunk in chunks]
        batches = self._batches(chunks, plans, self._inputs(chunks))
        for chunk, plan in zip(chunks, plans, strict=True):
            kept, parts = [], []
            for rows, batch in islice(batches, len(plan)):
                if rows:
                    kept += rows
                    with torch.no_grad():
                        parts.append(self._predict_batch([chunk.names[row] for row in rows], batch, requests))
            parts = parts or [dict.fromkeys(requests, Predictions.empty([], len(self.classes)))]
            yield {key: Predictions.concat([part[key] for part in parts]).take(np.argsort(kept)) for key in requests}

    def _plan(self, chunk: Images) -> list[Ints]:
        """The rows of each batch. Images of like shape share one, which keeps the padding small."""
        return in_groups(np.argsort(chunk.sizes[:, 0] / chunk.sizes[:, 1], kind="stable"), self.batch_size)

    def _batches(
        self, chunks: Sequence[Images], plans: Sequence[Sequence[Ints]], inputs: Any
    ) -> Iterator[tuple[list[int], Any]]:
        """For each group of rows in each chunk's plan: those that can be decoded, and their inputs."""
        items = ((index, rows) for index, plan in enumerate(plans) for rows in plan)
        if self._loading_threads:  # unlike workers, threads need no shared memory for their batches
            return ahead(_Batches(chunks, inputs).__getitem__, items, self._loading_threads)
        options: dict[str, Any] = {"sampler": items, "collate_fn": tuple}
        if workers := self._loading.get("num_workers", 0):
            options |= {"num_workers": workers, "multiprocessing_context": start_method(self.config)}
        return iter(DataLoader(_Batches(chunks, inputs), None, **options))


class _Weights(Predictor):
    def __init__(self, learner: EngineLearner, file: Path, difficulty: Floats | None) -> None:
        self._learner, self._file, self._stamp, self.difficulty = learner, file, _stamp(file), difficulty
        self.columns, self.batch_size = learner.columns, learner.batch_size
        self.compares_in_one_pass = learner.compares_in_one_pass

    def is_of(self, file: Path) -> bool:
        return file == self._file and _stamp(file) == self._stamp

    def predict(self, images: Images) -> Predictions:
        return next(self.tables([images], {"all": Request(self.columns - {"pretrained"})}))["all"]

    def tables(self, chunks: Sequence[Images], requests: Mapping[str, Request]) -> Iterator[dict[str, Predictions]]:
        self._learner.load(self._file)
        return self._learner.predict(chunks, requests)


def _stamp(file: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = file.expanduser().stat()
        return status.st_ino, status.st_ctime_ns
    return None


def start_method(config: Config) -> str:
    """How MMEngine starts a training loader's workers. Python's own default would run the user's script again."""
    if sys.platform == "win32":
        return "spawn"
    return config.get("env_cfg", {}).get("mp_cfg", {}).get("mp_start_method", "fork")


@dataclass(frozen=True)
class Inputs:
    """For `_inputs`, from a function of some images and a row."""

    source: Callable[[Images, int], Any]
    chunks: Sequence[Images]

    def __getitem__(self, item: tuple[int, int]) -> Any:
        return self.source(self.chunks[item[0]], item[1])


@dataclass(frozen=True)
class _Batches(torch.utils.data.Dataset):
    chunks: Sequence[Images]
    inputs: Any

    def __getitem__(self, item: tuple[int, Ints]) -> tuple[list[int], Any]:
        chunk, loaded = item[0], {}
        for row in item[1].tolist():
            try:
                loaded[row] = self.inputs[chunk, row]
            except PpalError:
                if decoded(self.chunks[chunk], row) is not None:
                    raise  # the fault is the pipeline's
        return list(loaded), pseudo_collate(list(loaded.values())) if loaded else None


def stack_levels(levels: Sequence[Tensor]) -> Tensor:
    """The `pyramid` column, (B, levels, width). Zeros widen the narrower levels, and change no cosine."""
    width = max(level.shape[1] for level in levels)
    return torch.stack([pad(level, (0, width - level.shape[1])) for level in levels], 1)
