import json

import numpy as np
import pytest
from PIL import Image

from ppal import PpalError, datasets
from tests.datasets.test_readers import draw
from tests.support import ppal_cli


def write_masks(root, values, classes=("road", "car"), convert=lambda mask: mask):
    """Each mask is a row of `values`."""
    for split in ("train", "val"):
        draw(root / split / "images", ["a.jpg", "b.JPG"], (len(values), 1))
        (root / split / "masks").mkdir()
        for name in ("a.png", "b.png"):
            convert(Image.fromarray(np.array([values], np.uint8))).save(root / split / "masks" / name)
    (root / "classes.txt").write_text("\r\n".join(classes), "utf-8-sig")


def with_palette(mask):
    mask.putpalette([200, 0, 0, 0, 200, 0, 0, 0, 200] + [9] * 759)
    return mask


@pytest.mark.parametrize(
    ("written", "ignore", "classes", "expected"),
    [
        (("road", "car"), None, ("road", "car"), [0, 1, 255, 255]),
        (("car", "road"), 2, ("car", "road"), [0, 1, 255, 255]),
        (("Void", "road", "car"), None, ("road", "car"), [255, 0, 1, 255]),
        (("sky", "road", "car"), 1, ("sky", "car"), [0, 255, 1, 255]),
    ],
)
@pytest.mark.parametrize("convert", [with_palette, lambda mask: mask.convert("RGB"), lambda mask: mask.convert("I;16")])
def test_values_become_classes(tmp_path, written, ignore, classes, expected, convert):
    write_masks(tmp_path, [0, 1, 2, 255], written, convert)
    data = datasets.load(tmp_path, ignore=ignore)
    data.require_usable()
    assert (data.train.task, data.train.classes, data.train.counts.tolist()) == ("segmentation", classes, [0, 0])
    assert data.val.mask(1).tolist() == [expected] and data.val.mask(1).dtype == np.uint8


def test_masks_follow_their_images_and_classes(tmp_path):
    write_masks(tmp_path, [0, 1, 1])
    before = datasets.load(tmp_path)
    Image.fromarray(np.array([[0, 0, 1]], np.uint8)).save(tmp_path / "train/masks/b.png")
    fresh = datasets.load(tmp_path)
    joined = datasets.Dataset.concat([fresh.val, fresh.train.take(np.array([1]))]).with_classes(("sky", "car", "road"))
    assert [joined.mask(row).tolist() for row in (0, 2)] == [[[2, 1, 1]], [[2, 2, 1]]]
    prints = before.val.fingerprints()
    Image.fromarray(np.array([[1, 0, 1]], np.uint8)).save(tmp_path / "val/masks/b.png")
    assert [name for name, value in datasets.load(tmp_path).val.fingerprints().items() if value != prints[name]] == [
        "b.JPG"
    ]
    summary = json.loads(ppal_cli("data", "check", tmp_path, "--json").out)
    assert (summary["task"], summary["images"], summary["classes"]) == ("segmentation", 4, dict(road=5, car=7))
    assert len(datasets.load(tmp_path / "train").val) == 1


@pytest.mark.parametrize(
    ("values", "convert", "cause"),
    [
        ([0, 1, 7], lambda mask: mask, r"a\.png: holds the values 7"),
        ([0, 1], lambda mask: with_palette(mask).convert("RGB"), "is in colour"),
        ([0, 1], lambda mask: mask.resize((4, 2)), "is 4×2, but its image is 2×1"),
        ([0, 1], lambda mask: Image.fromarray(np.array([[0, 256]], np.uint16)), "from 0 to 255"),
        ([0, 255], lambda mask: mask, "save the second class as 1"),
        ([1, 2], lambda mask: mask, "if they count from 1"),
        ([255, 255], lambda mask: mask, "holds no labels"),
    ],
)
def test_faults_in_masks_are_named(tmp_path, values, convert, cause):
    write_masks(tmp_path, values, convert=convert)
    with pytest.raises(PpalError, match=cause):
        datasets.load(tmp_path).require_usable()


def test_a_missing_mask_is_named(tmp_path):
    write_masks(tmp_path, [0, 1])
    (tmp_path / "train/masks/b.png").unlink()
    with pytest.raises(PpalError, match=r"cannot read the mask .*b\.png"):
        datasets.load(tmp_path).require_usable()


def test_cityscapes_ids_become_the_nineteen_scored_classes(tmp_path):
    for split in ("train", "val", "test"):
        draw(tmp_path / "leftImg8bit" / split / "ulm", [f"{split}_000019_leftImg8bit.png"], (6, 1))
        (folder := tmp_path / "gtFine" / split / "ulm").mkdir(parents=True)
        Image.fromarray(np.array([[0, 7, 8, 26, 29, 33]], np.uint8)).save(
            folder / f"{split}_000019_gtFine_labelIds.png"
        )
    data = datasets.load(tmp_path)
    assert (len(data.train), len(data.val), len(data.val.classes)) == (1, 1, 19)
    assert [problem.file.rpartition("/")[2] for problem in data.problems] == ["test_000019_leftImg8bit.png"]
    assert data.val.mask(0).tolist() == [[255, 0, 1, 13, 255, 18]] and data.val.classes[13] == "car"


def test_camvid(shared):
    data = datasets.load(shared / "data/camvid")
    assert (len(data.train), len(data.val), len(data.train.classes)) == (367, 334, 11)
    assert ["near copy" in problem.message for problem in data.problems] == [True]  # its splits cut one video
    stored = np.asarray(Image.open(data.train.masks[0]))
    assert np.array_equal(data.train.mask(0), np.where(stored == 11, 255, stored)) and stored.max() == 11
