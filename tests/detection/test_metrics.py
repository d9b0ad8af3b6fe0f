import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import ppal
from ppal import datasets
from ppal.learners.detection.metrics import coco_ap, voc07_ap

# isort: split
from mmdet.datasets import VOCDataset
from mmdet.evaluation.metrics import VOCMetric


def noisy_predictions(truth):
    """Three jittered copies of each true box, some with a wrong class."""
    rng = np.random.default_rng(0)
    boxes, labels = np.repeat(truth.boxes, 3, 0), np.repeat(truth.labels, 3)
    boxes = boxes + rng.normal(0, 0.12, boxes.shape) * np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    labels = np.where(rng.random(len(labels)) < 0.2, rng.integers(len(truth.classes), size=len(labels)), labels)
    columns = truth.counts * 3, labels, rng.random(len(labels))
    return ppal.Predictions(truth.images.names, *columns, boxes=boxes, num_classes=len(truth.classes))


def assert_equals_pycocotools(root, annotations):
    truth, coco = datasets.load(root).val, COCO(root / annotations)
    found = noisy_predictions(truth)
    images = {image["file_name"]: key for key, image in coco.imgs.items()}
    classes = {category["name"]: key for key, category in coco.cats.items()}
    rows = zip(np.repeat(found.image_ids, found.counts), found.labels, found.scores, found.boxes.tolist(), strict=True)
    results = [
        dict(image_id=images[name], category_id=classes[truth.classes[label]], score=score, bbox=[x, y, x2 - x, y2 - y])
        for name, label, score, (x, y, x2, y2) in rows
    ]
    coco.dataset["info"] = {}
    reference = COCOeval(coco, coco.loadRes(results), "bbox")
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    ours = coco_ap(found, truth)
    assert 0.05 < ours.metrics["AP"] < 0.9
    assert list(ours.metrics.values()) == pytest.approx(
        [value for value in reference.stats[:6] if value >= 0], abs=1e-9
    )
    assert np.mean(list(ours.per_class.values())) == pytest.approx(ours.metrics["AP"])


def test_coco_ap_equals_pycocotools(scenes):
    assert_equals_pycocotools(scenes, "annotations/instances_val.json")


def test_coco_ap_equals_pycocotools_on_real_data_with_crowds(shared):
    assert_equals_pycocotools(shared / "data/tiny-coco", "annotations/instances_val2017.json")


def test_no_detections_score_zero(scenes):
    truth = datasets.load(scenes).val
    nothing = ppal.Predictions(truth.images.names, [0] * len(truth), [], [], boxes=[], num_classes=10)
    assert coco_ap(nothing, truth).metrics["AP"] == voc07_ap(nothing, truth).metrics["AP50"] == 0


def test_voc_ap_equals_mmdets_reader_and_metric(shared, tmp_path):
    source, root = shared / "data/voc-100", tmp_path / "VOC2007"
    root.mkdir()
    (root / "JPEGImages").symlink_to(source / "images")
    (root / "Annotations").symlink_to(source / "gts/pascalvoc_format")
    truth = datasets.load(root).train
    (root / "list.txt").write_text("\n".join(name[:-4] for name in truth.images.names))
    stock = VOCDataset(ann_file=str(root / "list.txt"), data_prefix=dict(sub_data_root=str(root)), test_mode=True)
    assert stock.metainfo["classes"] == truth.classes and truth.ignored.any()

    found, metric = noisy_predictions(truth), VOCMetric(eval_mode="11points")
    metric.dataset_meta = stock.metainfo
    for row in range(len(truth)):
        one, sample = found.take(np.array([row])), {}
        for key, flag in (("gt_instances", 0), ("ignored_instances", 1)):
            boxes = [box for box in stock.get_data_info(row)["instances"] if box["ignore_flag"] == flag]
            corners = torch.tensor([box["bbox"] for box in boxes], dtype=torch.float32).reshape(-1, 4)
            sample[key] = dict(bboxes=corners, labels=torch.tensor([box["bbox_label"] for box in boxes]))
        sample["pred_instances"] = dict(
            bboxes=torch.tensor(one.boxes), scores=torch.tensor(one.scores), labels=torch.tensor(one.labels)
        )
        metric.process({}, [sample])
    expected = metric.compute_metrics(metric.results)["mAP"]
    assert 0.2 < expected < 0.9
    assert voc07_ap(found, truth).metrics["AP50"] == pytest.approx(expected, abs=1e-7)
