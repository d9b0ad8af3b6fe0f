"""Tables from other detectors' output."""

import doctest
import json

import numpy as np
import pytest
import torch
from PIL import Image

import ppal
from ppal import PpalError, Predictions
from ppal.datasets import scan
from ppal.predictions import table as table_module
from ppal.predictions import write_shard
from ppal.predictions.saved import read_saved

ROW = "1 0.5 0.5 0.2 0.4 0.75"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def photos(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (200, 100)).save(folder / name)
    return folder


def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(table_module)
    assert attempted and not failed


@pytest.mark.parametrize("seed", range(3))
def test_three_forms_give_one_table_and_the_same_picks(tmp_path, seed):
    rng, names = np.random.default_rng(seed), [f"{day}/{i:02}.png" for day in "ab" for i in range(15)]
    detections, results, texts = [], [], {}
    for name in names:
        count = rng.integers(0, 4)
        boxes = np.hstack([rng.integers(0, 40, (count, 2)), rng.integers(50, 100, (count, 2))])
        scores, labels = rng.integers(1, 100, count) / 100, rng.integers(0, 3, count)
        detections.append(dict(boxes=torch.tensor(boxes), scores=scores, labels=labels.tolist()))
        for (x1, y1, x2, y2), score, label in zip(boxes.tolist(), scores, labels.tolist(), strict=True):
            results.append(dict(image_id=name, category_id=label, bbox=[x1, y1, x2 - x1, y2 - y1], score=score))
            row = f"{label} {(x1 + x2) / 400} {(y1 + y2) / 200} {(x2 - x1) / 200} {(y2 - y1) / 100} {score}\n"
            texts[f"labels/{name[:-4]}.txt"] = texts.get(f"labels/{name[:-4]}.txt", "") + row
    images, run = photos(tmp_path / "photos", names), write(tmp_path / "run", texts | {"r.json": json.dumps(results)})
    expected = Predictions.from_detections(names, detections)
    assert expected.boxes.tolist() == [box for one in detections for box in one["boxes"].tolist()]
    for table in Predictions.from_yolo(str(run), images=images), Predictions.from_coco(run / "r.json", images=images):
        assert (table.image_ids, table.counts.tolist()) == (names, expected.counts.tolist())
        for column in "labels", "scores", "boxes":
            np.testing.assert_allclose(table[column], expected[column], atol=1e-4)
        assert ppal.select(table, 10).image_ids == ppal.select(expected, 10).image_ids
    for table in Predictions.from_yolo(run), Predictions.from_coco(run / "r.json"):
        assert len(table) == len(texts) and len(set(ppal.select(table, 10).image_ids)) == 10


def test_doubtful_images_are_picked_without_features():
    rng = np.random.default_rng(0)
    scores = np.where(np.arange(300) < 60, rng.uniform(0.3, 0.7, 300), rng.uniform(0.95, 1, 300))
    found = [dict(boxes=[[0, 0, *rng.uniform(10, 300, 2)]], scores=[score], labels=[0]) for score in scores]
    picks = ppal.select(Predictions.from_detections(range(300), found), 20).image_ids
    assert sum(pick < 60 for pick in picks) >= 12  # at random, 4


@pytest.mark.parametrize(
    "text",
    [
        ROW,
        f"{ROW} 1",
        f"{ROW} 12",
        f"\ufeff{ROW}\r\n\r\n{ROW}\n",
        "1 0.4 0.3 0.6 0.3 0.5 0.7 0.75",
        "1 0.4 0.3 0.6 0.3 0.6 0.7 0.4 0.7 0.75 3",
    ],
)
def test_forms_of_a_yolo_row(tmp_path, text):
    table = Predictions.from_yolo(write(tmp_path, {"a.txt": text, "classes.txt": "cat\ndog"}), classes=["dog", "cat"])
    assert (table.labels.tolist(), table.scores.tolist(), table.classes) == ([0], [0.75], ("dog", "cat"))
    np.testing.assert_allclose(table["relative_boxes"], [[0.4, 0.3, 0.6, 0.7]])


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.txt": ROW[:-5]}, r"a\.txt: line 1: .*save_conf"),
        ({"a.txt": ROW[:-4] + "7"}, "save_conf"),
        ({"a.txt": "0 50 50 20 20 0.5"}, "look like pixels"),
        ({"a.txt": ROW, "classes.txt": "cat"}, "class 1 is not among"),
        ({"a.txt": ("0" + " 0.5" * 17 + "\n") * 5}, "look like poses"),
        ({"b.txt": ROW}, "could be any of x/b.png, y/b.png"),
        ({"one/a.txt": ROW, "two/a.txt": ROW}, "name the folder of one run"),
        ({"c.txt": ROW}, "another folder"),
        ({"a.json": "[]"}, "no YOLO predictions"),
    ],
)
def test_doubtful_yolo_files_are_refused(tmp_path, files, cause):
    images = photos(tmp_path / "photos", ["a.png", "x/b.png", "y/b.png"])
    with pytest.raises(PpalError, match=cause):
        Predictions.from_yolo(write(tmp_path / "run", files), images=images)


def test_saved_formats_are_told_apart_and_gone_images_passed_over(tmp_path):
    images = scan(photos(tmp_path / "photos", ["a.png", "b.png", "c.png"])).images
    stems = ["b", "gone", "broken"]
    results = [dict(image_id=stem, category_id=0, bbox=[80, 30, 40, 40], score=0.75) for stem in stems]
    write(tmp_path, {f"yolo/labels/{stem}.txt": "0" + ROW[1:] for stem in stems} | {"r.json": json.dumps(results)})
    shard = Predictions(images.names, [0, 1, 0], [0], [0.75], boxes=[[80, 30, 120, 70]], num_classes=1)
    write_shard(tmp_path / "shards/0.safetensors", shard)
    for name in "yolo", "r.json", "shards":
        pool, classes = read_saved(tmp_path / name, images, ["broken.png"], None, ("cat",))
        table = pool.take(np.arange(3))
        assert (table.counts.tolist(), table.boxes.tolist(), classes) == ([0, 1, 0], [[80, 30, 120, 70]], ("cat",))


def test_vectors_are_joined_past_empty_images():
    one = dict(boxes=[[0, 0, 5, 5]], scores=[0.5], labels=[0], probs=[[0.5, 0.1]], features=torch.ones(1, 3))
    table = Predictions.from_detections([1, 2, 3], [dict(boxes=[], scores=[], labels=[]), one, {}])
    assert (table.num_classes, table.features.tolist(), "embedding" in table) == (2, [[1, 1, 1]], False)
    assert len(ppal.select(Predictions.from_detections([1, 2], [{}, {}]), 5)) == 2
    for change, cause in [(dict(features=None), "must have features"), (dict(scores=None), "of 2: found no scores")]:
        with pytest.raises(PpalError, match=cause):
            Predictions.from_detections([1, 2], [one, one | change])
