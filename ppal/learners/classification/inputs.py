"""Images as a classifier's inputs: transformed pixels, or cached embeddings."""

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor, from_numpy
from torchvision import transforms

from ppal.datasets import Dataset, Images
from ppal.errors import PpalError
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


class TrainingSet:
    """Labelled inputs. With `unlabelled`, each comes with one of those, drawn from the item's own seed."""

    def __init__(self, source: Source, plain: Source, labelled: Dataset, unlabelled: Images | None) -> None:
        self._source, self._plain, self._images, self._unlabelled = source, plain, labelled.images, unlabelled
        self.labels, self.metainfo = labelled.labels, {"classes": labelled.classes}
        self._unchecked = labelled.unchecked

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, row: int) -> dict[str, Any]:
        item = {"inputs": self._source(self._images, row), "labels": int(self.labels[row]), "rows": row}
        if self._unchecked is not None:
            item["unchecked"] = from_numpy(self._unchecked[row])
        if self._unlabelled:
            try:
                item["unlabelled"] = self._source(self._unlabelled, np.random.randint(len(self._unlabelled)))
            except PpalError:  # the pass over the pool reports it
                item["unlabelled"] = item["inputs"]
        return item

    def plain(self, row: int) -> Tensor:
        """An input without augmentation."""
        return self._plain(self._images, row)
