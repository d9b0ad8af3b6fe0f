"""Our images and labels, through the pipelines of an MMDetection config."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from mmcv.transforms import Compose
from mmdet.datasets import BaseDetDataset
from mmdet.registry import DATASETS
from mmengine.config import Config

from ppal.arrays import Ints, spans
from ppal.datasets import Dataset, Images
from ppal.errors import PpalError, explained
from ppal.learners.detection.decoding import quicken
from ppal.learners.engine.configs import nodes, type_name


def _describe(images: Images, row: int) -> dict[str, Any]:
    width, height = images.sizes[row].tolist()
    return {"img_id": row, "img_path": images.paths[row], "width": width, "height": height, "instances": []}


class LabelledImages(BaseDetDataset):
    """A `Dataset` for mmdet. Nothing is filtered out: an image confirmed to be empty was paid for, and teaches too."""

    def __init__(self, dataset: Dataset, pipeline: Sequence[Any], reduce: bool = False) -> None:
        self._dataset = dataset
        super().__init__(metainfo={"classes": dataset.classes}, pipeline=pipeline)
        quicken(self.pipeline.transforms, reduce, remember=True)

    def load_data_list(self) -> list[dict[str, Any]]:
        data = self._dataset
        instances = [
            {"bbox": box, "bbox_label": label, "ignore_flag": int(ignored)}
            for box, label, ignored in zip(
                data.boxes.tolist(), data.labels.tolist(), data.ignored.tolist(), strict=True
            )
        ]
        return [_describe(data.images, row) | {"instances": instances[at]} for row, at in enumerate(spans(data.counts))]

    def get_cat_ids(self, idx: int) -> list[int]:
        return [instance["bbox_label"] for instance in self.get_data_info(idx)["instances"]]

    def prepare_data(self, idx: int) -> Any:
        with explained(f"cannot prepare {self._dataset.images.paths[idx]} for training"):
            return super().prepare_data(idx)


def training_set(config: Config, labelled: Dataset, reduce: bool = False) -> tuple[Any, Ints]:
    """The config's training set, wrappers such as mosaic included, over our images. Also, which items are landscape."""

    def build(node: dict[str, Any]) -> Any:
        if "datasets" in node:  # the parts of a concatenation, such as VOC 07 and 12, are one set by now
            return build(node["datasets"][0])
        if "dataset" in node:
            return DATASETS.build({**node, "dataset": build(node["dataset"])})
        return LabelledImages(labelled, node["pipeline"], reduce)

    dataset = build(deepcopy(config.train_dataloader.dataset))
    sizes = (dataset.get_data_info(index) for index in range(len(dataset)))
    return dataset, np.array([size["width"] >= size["height"] for size in sizes], np.int64)


class UnlabelledImages:
    """Images through the pipeline of the config's evaluation loader. An item is (chunk, row)."""

    def __init__(self, loader: dict[str, Any], chunks: Sequence[Images], reduce: bool = False) -> None:
        pipeline = next((node["pipeline"] for node in nodes(loader) if "pipeline" in node), None)
        if pipeline is None:
            raise PpalError("the config has no val_dataloader with a pipeline")
        self._chunks = chunks
        self._pipeline = Compose([step for step in pipeline if type_name(step) != "LoadAnnotations"])
        quicken(self._pipeline.transforms, reduce, remember=False)

    def __getitem__(self, item: tuple[int, int]) -> Any:
        images, row = self._chunks[item[0]], item[1]
        with explained(f"cannot prepare {images.paths[row]} for prediction"):
            return self._pipeline(_describe(images, row))
