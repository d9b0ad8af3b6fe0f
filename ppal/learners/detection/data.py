"""Our images and labels, through the pipelines of an MMDetection config."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from mmcv.transforms import Compose
from mmdet.datasets import BaseDetDataset
from mmdet.datasets.transforms import MinIoURandomCrop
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


def _crop_regions_too(crop: MinIoURandomCrop, results: dict[str, Any]) -> dict[str, Any]:
    """The stock crop drops each box whose centre it cuts off. What is left of an ignored one must stay ignored."""
    flags, image = results["gt_ignore_flags"], results["img"]
    if not flags.any():
        return crop(results)
    regions, labels = results["gt_bboxes"][flags], results["gt_bboxes_labels"][flags]
    true = {key: results[key][~flags] for key in ("gt_bboxes", "gt_bboxes_labels", "gt_ignore_flags")}
    # The crop does not say where it fell, so it is given an image of coordinates.
    results = crop(results | true | {"img": np.indices(image.shape[:2]).transpose(1, 2, 0)})
    (top, left), (height, width) = results["img"][0, 0].tolist(), results["img"].shape[:2]
    regions.translate_([-left, -top])
    regions.clip_((height, width))
    left_over = (regions.areas > 0).numpy()
    return results | {
        "img": image[top : top + height, left : left + width],
        "gt_bboxes": regions.cat([results["gt_bboxes"], regions[left_over]]),
        "gt_bboxes_labels": np.concatenate([results["gt_bboxes_labels"], labels[left_over]]),
        "gt_ignore_flags": np.concatenate([results["gt_ignore_flags"], flags[flags][left_over]]),
    }


class LabelledImages(BaseDetDataset):
    """A `Dataset` for mmdet. Nothing is filtered out: an image confirmed to be empty was paid for, and teaches too.

    An unchecked class c of C becomes an ignored box around the whole image, with the label C + c. So it follows the
    image's pixels through crops and mosaics, as a crowd does. Without `crowds`, crops treat those in the stock way.
    """

    def __init__(self, dataset: Dataset, pipeline: Sequence[Any], reduce: bool = False, crowds: bool = True) -> None:
        self._dataset = dataset
        super().__init__(metainfo={"classes": dataset.classes}, pipeline=pipeline)
        if crowds or dataset.unchecked_classes().any():
            steps = self.pipeline.transforms
            steps[:] = [partial(_crop_regions_too, s) if isinstance(s, MinIoURandomCrop) else s for s in steps]
        quicken(self.pipeline.transforms, reduce, remember=True)

    def load_data_list(self) -> list[dict[str, Any]]:
        data = self._dataset
        instances = [
            {"bbox": box, "bbox_label": label, "ignore_flag": int(ignored)}
            for box, label, ignored in zip(
                data.boxes.tolist(), data.labels.tolist(), data.ignored.tolist(), strict=True
            )
        ]
        items = [
            _describe(data.images, row) | {"instances": instances[at]} for row, at in enumerate(spans(data.counts))
        ]
        for row, label in np.argwhere(data.unchecked_classes()).tolist():
            frame = [0, 0, *data.images.sizes[row].tolist()]
            items[row]["instances"].append({"bbox": frame, "bbox_label": len(data.classes) + label, "ignore_flag": 1})
        return items

    def get_cat_ids(self, idx: int) -> list[int]:
        labels = (instance["bbox_label"] for instance in self.get_data_info(idx)["instances"])
        return [label for label in labels if label < len(self._dataset.classes)]

    def prepare_data(self, idx: int) -> Any:
        with explained(f"cannot prepare {self._dataset.images.paths[idx]} for training"):
            return super().prepare_data(idx)


def training_set(config: Config, labelled: Dataset, reduce: bool = False, crowds: bool = True) -> tuple[Any, Ints]:
    """The config's training set, wrappers such as mosaic included, over our images. Also, which items are landscape."""

    def build(node: dict[str, Any]) -> Any:
        if "datasets" in node:  # the parts of a concatenation, such as VOC 07 and 12, are one set by now
            return build(node["datasets"][0])
        if "dataset" in node:
            return DATASETS.build({**node, "dataset": build(node["dataset"])})
        return LabelledImages(labelled, node["pipeline"], reduce, crowds)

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
