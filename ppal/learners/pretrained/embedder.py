"""Whole images and boxes as unit vectors of a pretrained model."""

from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from pydantic import ConfigDict, PositiveInt
from torch import Tensor
from torch.nn.functional import normalize

from ppal.arrays import Array, Floats, Ints, spans
from ppal.datasets import Images
from ppal.datasets.decoding import decoded
from ppal.errors import PpalError, explained
from ppal.learners.engine.precision import channels_last, in_bfloat16, uses_bfloat16
from ppal.learners.pretrained.cache import Stored, VectorCache
from ppal.learners.pretrained.pixels import batched, in_full_batches, square
from ppal.learners.protocol import LearnerSettings
from ppal.learners.ranks import Ranks
from ppal.predictions import Predictions
from ppal.progress import Progress
from ppal.sections import Section
from ppal.threads import ahead

_SHORT_NAMES = {"dinov2": "vit_small_patch14_dinov2.lvd142m"}
_DINOV2_SIZE = 224  # timm's default is 518, which has five times the tokens


class EmbedderOptions(Section):
    """`al.embedder_options`. Any other key goes to `timm.create_model`."""

    model_config = ConfigDict(extra="allow")
    pretrained: bool = True
    size: PositiveInt | None = None


def check_embedder(settings: LearnerSettings) -> tuple[str, EmbedderOptions]:
    """The model's name in timm and its options. No model is built."""
    name = _SHORT_NAMES.get(settings.embedder, settings.embedder)
    if not timm.is_model(name) and ":" not in name:
        raise PpalError(f"unknown al.embedder {name!r}; use dinov2, or a name from timm.list_models()")
    return name, EmbedderOptions.parse("al.embedder_options", settings.embedder_options)


class Network:
    """A timm model without its classifier, from (B, size, size, 3) bytes to (B, D) unit vectors."""

    def __init__(self, name: str, options: EmbedderOptions, precision: str, device: str) -> None:
        def create(pretrained: bool, **more: Any) -> Any:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)  # without pretrained weights, it must be the same each time
                return timm.create_model(name, pretrained, num_classes=0, **more | (options.model_extra or {}))

        with explained(f"al.embedder and al.embedder_options do not give a working {name}"):
            config = create(False).pretrained_cfg
            own_size = config["input_size"][-1]
            self.size: int = options.size or (_DINOV2_SIZE if "dinov2" in name else own_size)
            resized = {"img_size": self.size} if config.get("fixed_input_size") and self.size != own_size else {}
            with explained(f"cannot load {name}, whose weights need a network once"):
                model = create(options.pretrained, **resized).to(device).eval()
            channels_last(model)
            self._model = in_bfloat16(model, device) if uses_bfloat16(precision, device) else model
            self._mean, self._std = (255 * torch.tensor(config[key], device=device) for key in ("mean", "std"))
            self.width: int = self(np.zeros((1, self.size, self.size, 3), np.uint8)).shape[1]

    @torch.no_grad()
    def __call__(self, pixels: Array) -> Tensor:
        inputs = (torch.from_numpy(pixels).to(self._mean.device) - self._mean) / self._std
        return normalize(self._model(inputs.permute(0, 3, 1, 2)))


class Embedder:
    """The model of `al.embedder`. It is built only when there is something to compute."""

    def __init__(self, settings: LearnerSettings, cache: Path, ranks: Ranks, progress: Progress) -> None:
        self._name, self._options = check_embedder(settings)
        self._precision, self._device = settings.precision, ranks.device
        self._batch_size = 16 if ranks.device == "cpu" else 128
        self.recipe = ["pretrained", self._name, self._options.model_dump(), settings.precision]
        self._cache = VectorCache(cache, self.recipe, "pretrained", ranks, progress)

    def images(self, images: Images) -> Stored:
        """A pool with the column `pretrained`, less the images that cannot be decoded. All ranks call this."""
        return self._cache.get(images, self._compute)

    def crops(self, images: Images, table: Predictions) -> Floats:
        """(M, D) for the boxes of `table`, whose ids name some of `images`. A box is cut to its image.

        The boxes of an image that cannot be decoded get zeros.
        """
        rows, boxes_of = images.named([str(name) for name in table.image_ids]), spans(table.counts)
        vectors, size = np.zeros((len(table.labels), self._network.width), np.float32), self._network.size

        def cut(index: int) -> list[tuple[int, Array]]:
            if (pixels := decoded(images, rows[index])) is None:
                return []
            boxes, limit = table["boxes"][boxes_of[index]], np.array(pixels.shape[1::-1])
            low = np.floor(boxes[:, :2]).clip(0, limit - 1).astype(int)
            high = np.ceil(boxes[:, 2:]).clip(low + 1, limit).astype(int)
            parts = (square(pixels[y1:y2, x1:x2], size) for x1, y1, x2, y2 in np.hstack([low, high]))
            return list(enumerate(parts, boxes_of[index].start))

        crops = chain.from_iterable(ahead(cut, np.flatnonzero(table.counts).tolist(), 32))
        for at, pixels in batched(crops, self._batch_size):
            vectors[at] = self._network(pixels).cpu().numpy()
        return vectors

    @cached_property
    def _network(self) -> Network:
        return Network(self._name, self._options, self._precision, self._device)

    def _compute(self, images: Images) -> tuple[Ints, Floats]:
        if all(decoded(images, row) is None for row in range(len(images))):  # as on each later call with such files
            return np.zeros(0, np.int64), np.zeros((0, 0))
        return in_full_batches(lambda batch: self._network(batch).half(), images, self._network.size, self._batch_size)
