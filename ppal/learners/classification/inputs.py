"""Images as a classifier's inputs: transformed pixels, or cached embeddings."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torchvision import transforms

from ppal.datasets import Dataset, Images
from ppal.learners.classification.recipes import ModelSection

Source = Callable[[Images, int], Tensor]
"""The model's input for one row of some images."""


class Pixels:
    """A source that decodes and transforms. What `section` leaves open comes from timm's `data_config`."""

    def __init__(self, section: ModelSection, data_config: dict[str, Any], augment: bool, flip: bool) -> None:
        self.size = size = section.size or data_config["input_size"][-1]
        steps: list[Any] = [transforms.Resize((size, size))]
        if augment and section.crop == "resized":
            steps = [transforms.RandomResizedCrop(size, scale=(0.5, 1))]
        elif augment and section.crop == "padded":
            steps.append(transforms.RandomCrop(size, padding=size // 8))
        steps += [transforms.RandomHorizontalFlip()] * (augment and flip)
        normalise = transforms.Normalize(section.mean or data_config["mean"], section.std or data_config["std"])
        self._transform = transforms.Compose([*steps, transforms.ToTensor(), normalise])

    def __call__(self, images: Images, row: int) -> Tensor:
        return self._transform(Image.fromarray(images.rgb(row)))


class Inputs:
    """For prediction. An item is (chunk, row)."""

    def __init__(self, source: Source, chunks: Sequence[Images]) -> None:
        self._source, self._chunks = source, chunks

    def __getitem__(self, item: tuple[int, int]) -> Tensor:
        return self._source(self._chunks[item[0]], item[1])


class TrainingSet:
    """Labelled inputs. With `unlabelled`, each comes with one of those, drawn from the item's own seed."""

    def __init__(self, source: Source, labelled: Dataset, unlabelled: Images | None) -> None:
        self._source, self._labelled, self._unlabelled = source, labelled, unlabelled
        self.metainfo = {"classes": labelled.classes}

    def __len__(self) -> int:
        return len(self._labelled)

    def __getitem__(self, row: int) -> dict[str, Any]:
        item = {"inputs": self._source(self._labelled.images, row), "labels": int(self._labelled.labels[row])}
        if self._unlabelled:
            item["unlabelled"] = self._source(self._unlabelled, np.random.randint(len(self._unlabelled)))
        return item
