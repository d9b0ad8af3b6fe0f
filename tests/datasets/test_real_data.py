import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO

from ppal import datasets
from tests.support import ppal_cli


@pytest.mark.parametrize(
    ("name", "pool", "held_out", "boxes", "classes"),
    [
        ("bccd", 292, 72, 4886, 3),  # two more boxes have no area
        ("construction-safety", 997, 208, 7682, 5),
        ("tiny-coco", 50, 50, 852, 80),
        ("voc-100", 80, 20, 273, 20),
    ],
)
def test_counts_and_splits(shared, name, pool, held_out, boxes, classes):
    data = datasets.load(shared / "data" / name)
    data.require_usable()
    assert (len(data.train), len(data.val), len(data.train.classes)) == (pool, held_out, classes)
    summary = json.loads(ppal_cli("data", "check", shared / "data" / name, "--json").out)
    assert (summary["images"], summary["boxes"], sum(summary["classes"].values())) == (pool + held_out, boxes, boxes)


def test_a_test_split_that_data_yaml_does_not_name_is_read(shared):
    summary = datasets.summarise(shared / "data/road-signs")
    assert (summary.images, summary.boxes, len(summary.classes)) == (2093, 2266, 21)


def test_coco_is_read_as_pycocotools_reads_it(shared):
    data = datasets.load(shared / "data/tiny-coco").val
    coco = COCO(shared / "data/tiny-coco/annotations/instances_val2017.json")
    by_name = {image["file_name"]: coco.imgToAnns[key] for key, image in coco.imgs.items()}
    boxes = [box for name in data.images.names for box in by_name[name]]
    assert [data.classes[label] for label in data.labels] == [coco.cats[box["category_id"]]["name"] for box in boxes]
    assert data.ignored.tolist() == [bool(box["iscrowd"]) for box in boxes]
    np.testing.assert_allclose(
        data.boxes - np.pad(data.boxes[:, :2], [(0, 0), (2, 0)]), [b["bbox"] for b in boxes], atol=0.02
    )


def test_voc_and_coco_files_of_the_same_images_agree(shared):
    voc, coco = (
        datasets.load(shared / "data/voc-100/gts" / name).train for name in ("pascalvoc_format", "coco_format_v1")
    )
    assert voc.images.names == coco.images.names and np.array_equal(voc.counts, coco.counts)
    images = np.repeat(np.arange(len(voc)), voc.counts)
    ours = np.column_stack([images, voc.with_classes(coco.classes).labels, voc.boxes + 1])
    theirs = np.column_stack([images, coco.labels, coco.boxes])  # that converter kept VOC's one-based corners
    assert sorted(ours.tolist()) == sorted(theirs.tolist())


@pytest.mark.parametrize(
    ("name", "images", "boxes", "missing"),
    [
        ("coco/roboflow-datumaro", 3, 4, 0),
        ("coco-results/padilla", 98, 452, 98),
        ("cvat-xml/datumaro/for_images/export_project", 6, 6, 0),  # three boxes and three polygons
        ("cvat-xml/datumaro/for_images/export_task", 2, 1, 0),
        ("cvat-xml/datumaro/for_video", 3, 1, 0),  # the track's other two boxes are outside
        ("label-studio-json/label-studio-sdk/test_export_coco", 1, 2, 1),
        ("label-studio-json/label-studio-sdk/test_export_yolo/data.json", 1, 2, 1),  # another task is disputed
        ("label-studio-json/label-studio-sdk/test_export_yolo/data_keypoints.json", 1, 1, 1),
        ("label-studio-json/label-studio-sdk/test_export_yolo/data_obb.json", 3, 25, 3),
        ("label-studio-json/label-studio-sdk/test_export_yolo/data_polygons.json", 1, 1, 1),
        ("label-studio-json/server-1.23", 4, 8, 4),
        ("yolo/label-studio-sdk", 7, 25, 7),
    ],
)
def test_tools_exports_are_counted_even_without_their_images(shared, name, images, boxes, missing):
    summary = datasets.summarise(shared / "formats" / name)
    assert (summary.images, summary.boxes) == (images, boxes)
    assert [problem.message.endswith("is missing") for problem in summary.problems if problem.fatal] == [True] * missing


@pytest.mark.parametrize(
    ("name", "folder"),
    [("coco/cvat-padilla", "images"), ("cvat-xml/padilla", "images"), ("yolo/cvat-darknet-padilla", "obj_train_data")],
)
def test_the_same_labels_agree_across_formats(shared, tmp_path, name, folder):
    def boxes(name, folder):
        place = shutil.copytree(shared / "formats" / name, tmp_path / name, copy_function=os.symlink)
        for inner in filter(Path.is_dir, (place, place / folder)):
            inner.chmod(0o700)
        shutil.copytree(shared / "data/voc-100/images", place / folder, copy_function=os.symlink, dirs_exist_ok=True)
        whole, problems = datasets.load_all(place)
        assert not problems
        names, classes = np.repeat(whole.images.names, whole.counts), np.array(whole.classes)[whole.labels]
        return sorted(zip(names, classes, whole.boxes.round(1).tolist(), strict=True))

    assert len(found := boxes(name, folder)) == 273
    assert found == boxes("coco/voc2coco-padilla", "images")
