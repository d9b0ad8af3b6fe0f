"""What each writer writes, as ppal and as other tools read it."""

from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools.coco import COCO

from ppal.arrays import owners
from ppal.datasets import Dataset, Images, load_all, read
from ppal.datasets.writers import WRITERS, distinct_stems
from ppal.errors import PpalError

CLASSES = ("zebra", "no", "010", "a: b #c", "<&>'\"", "猫", "null", "{x}, [y]")
NAMES = [
    *("a.jpg", "a.png", "A.bmp", "a-2.jpg", "a.jpg.png", "v1.2.png", "two words.jpg", " padded .png", "é & <b>.png"),
    *("north/a.jpg", "south/a.jpg", "north/deep/a.png", "images/a.jpg", "photos/a.jpg", "labels/a.jpg"),
    *("train/b.jpg", "val/b.jpg", "test/b.jpg", "classes.jpg", "train.jpg", "line\nbreak.png", "100%20.png"),
]


def made_up(rng, names, folder):
    """Boxes with fractions of pixels, some on the frame's edge, some crowds, and some empty images."""
    sizes = rng.integers(20, 60, (len(names), 2))
    for name, (width, height) in zip(names, sizes, strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (height, width, 3), np.uint8)).save(folder / name)
    counts = rng.integers(0, 4, len(names))
    counts[:1] += 1
    total = counts.sum()
    fractions = np.hstack([rng.uniform(-0.1, 0.4, (total, 2)), rng.uniform(0.6, 1.1, (total, 2))]).clip(0, 1)
    boxes = fractions * np.tile(sizes[owners(counts)], 2)
    images = Images(names, [str(folder / name) for name in names], sizes, np.zeros(len(names), np.int64))
    labels, areas = rng.integers(0, len(CLASSES), total), (boxes[:, 2:] - boxes[:, :2]).prod(1)
    ignored = (rng.random(total) < 0.2) & (np.arange(total) > 0)
    unchecked = rng.random((len(names), len(CLASSES))) < 0.1
    return Dataset(images, CLASSES, counts, labels, boxes, ignored, areas, unchecked=unchecked)


def exported(name, seed, out):
    rng, writer = np.random.default_rng(seed), WRITERS[name]
    names = writer.file_names(rng.permutation(NAMES)[: rng.integers(4, len(NAMES) + 1)].tolist())
    sides = {"train": names[2:], "val": names[:2]} if seed % 3 else {"train": names, "val": []}
    splits = {split: made_up(rng, own, out / writer.image_folder(split)) for split, own in sides.items()}
    assert all(path.exists() for path in writer.write(splits, out))
    return splits


def one_box(names, out, folder):
    images = Images(names, [str(out / folder / name) for name in names], np.array([[200, 100]] * len(names)), None)
    counts = np.array([1] + [0] * (len(names) - 1))
    return Dataset(images, ("no", "cat"), counts, np.array([1]), np.array([[20, 10, 60, 50.5]]), np.array([False]), [1])


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("name", WRITERS)
def test_an_export_reads_back(name, seed, tmp_path):
    splits = exported(name, seed, tmp_path)
    whole, problems = load_all(tmp_path)
    assert [str(problem) for problem in problems if "marked crowd" not in problem.message] == []
    sides = {part.split: {record.path for record in part.records} for part in read(tmp_path)}
    assert sides == {split: set(labels.images.paths) for split, labels in splits.items() if len(labels)}

    given = Dataset.concat(list(splits.values()))
    whole = whole.take(np.array([whole.images.paths.index(path) for path in given.images.paths]))
    kept = ~given.ignored if name == "yolo" else np.ones(len(given.labels), bool)
    assert owners(whole.counts).tolist() == owners(given.counts)[kept].tolist()
    assert [whole.classes[label] for label in whole.labels] == [CLASSES[label] for label in given.labels[kept]]
    assert whole.ignored.tolist() == given.ignored[kept].tolist()
    np.testing.assert_allclose(whole.boxes, given.boxes[kept], atol=1e-4)
    if name == "voc":
        assert set(whole.classes) == {CLASSES[label] for label in given.labels}
    else:
        assert whole.classes == CLASSES
    if name == "coco":
        assert whole.unchecked_classes().tolist() == given.unchecked.tolist()


def test_pycocotools_reads_the_same(tmp_path):
    labels = exported("coco", 1, tmp_path)["train"]
    coco = COCO(tmp_path / "annotations/instances_train.json")
    assert [coco.cats[key]["name"] for key in sorted(coco.cats)] == list(CLASSES)
    for row, image in enumerate(coco.imgs.values()):
        own, found = labels.take(np.array([row])), coco.imgToAnns[image["id"]]
        assert str(tmp_path / "train" / image["file_name"]) == own.images.paths[0]
        assert [(one["category_id"] - 1, one["iscrowd"]) for one in found] == list(
            zip(own.labels, own.ignored, strict=True)
        )
        for one, (x1, y1, x2, y2) in zip(found, own.boxes, strict=True):
            assert one["bbox"] == pytest.approx([x1, y1, x2 - x1, y2 - y1], abs=1e-5)
        assert [key - 1 for key in image["not_exhaustive_category_ids"]] == np.flatnonzero(own.unchecked).tolist()


def test_yolo_files_are_where_trainers_look(tmp_path):
    WRITERS["yolo"].write({"train": one_box(["a.jpg", "day/images/b.jpg"], tmp_path, "images/train")}, tmp_path)
    assert (tmp_path / "labels/train/a.txt").read_text() == "1 0.2 0.3025 0.2 0.405\n"
    assert (tmp_path / "images/train/day/labels/b.txt").read_text() == ""
    assert yaml.safe_load((tmp_path / "data.yaml").read_text()) == {
        "train": "images/train",
        "names": {0: "no", 1: "cat"},
    }


def test_voc_counts_pixels_from_one(tmp_path):
    WRITERS["voc"].write({"train": one_box(["a.jpg"], tmp_path, "JPEGImages")}, tmp_path)
    box = ElementTree.parse(tmp_path / "Annotations/a.xml").find("object/bndbox")
    assert {side.tag: side.text for side in box} == dict(xmin="21", ymin="11", xmax="61", ymax="51.5")


def test_only_clashing_stems_change():
    names = ["a.jpg", "a.png", "a-2.jpg", "x/a.jpg", "A.JPG"]
    assert distinct_stems(names) == ["a.jpg", "a-3.png", "a-2.jpg", "x/a.jpg", "A-4.JPG"]
    assert distinct_stems(distinct_stems(NAMES)) == distinct_stems(NAMES)


@pytest.mark.parametrize(("name", "sides"), [("yolo", [["a.jpg", "a.png"]]), ("voc", [["a.jpg"], ["a.png"]])])
def test_clashing_stems_are_refused(name, sides, tmp_path):
    splits = {split: one_box(names, tmp_path, "") for split, names in zip(("train", "val"), sides, strict=False)}
    with pytest.raises(PpalError, match=r"'a\.png' cannot have label files"):
        WRITERS[name].write(splits, tmp_path)
    assert not any(tmp_path.iterdir())


def test_each_loss_is_named():
    plain = one_box(["a.jpg"], Path(), "")
    splits = {"train": replace(plain, ignored=np.array([True]), unchecked=np.array([[True, False]]))}
    assert WRITERS["coco"].losses(splits) == WRITERS["yolo"].losses({"train": plain}) == []
    assert [loss[:20] for loss in WRITERS["yolo"].losses(splits)] == ["1 images were not ch", "1 crowd or difficult"]
    assert "The classes no are left out" in WRITERS["voc"].losses(splits)[1]
