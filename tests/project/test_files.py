"""Labels and their files: what happens when a file is moved, replaced, turned or retagged after it was sent."""

import shutil

import pytest
from PIL import Image

from ppal.predictions import Shards
from tests.project.annotator import QUICK, answer, picks_of, status_of, succeeds
from tests.project.scenes import counts

BOX = [("1", 5, 5, 20, 20)]


def save(path, image, orientation=1, caption=""):
    exif = Image.Exif()
    exif.update({0x0112: orientation, 0x010E: caption})
    image.save(path, exif=exif, quality=100, subsampling=0)


@pytest.fixture
def originals(scenes):
    return {f"{at}.jpg": Image.open(scenes / f"train/train-{at:04d}.png").convert("RGB") for at in range(4)}


@pytest.fixture
def photos(originals, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for name, image in originals.items():
        save(folder / name, image)
    return folder


@pytest.fixture
def work(photos, model, tmp_path):
    """All four photos are out in the first batch, and `a.json` has an answer for each."""
    folder = tmp_path / "work"
    succeeds("project", "init", folder, "--images", photos, *model, "--holdout", 0, *QUICK)
    succeeds("project", "next", folder, "--budget", 4)
    answer(
        folder / "batches/batch-001", dict.fromkeys(picks_of(folder / "batches/batch-001"), BOX), tmp_path / "a.json"
    )
    return folder


def test_a_label_outlasts_new_metadata_but_not_a_turn(work, photos, originals, tmp_path):
    succeeds("project", "import", work, tmp_path / "a.json")
    before = {name: (photos / name).read_bytes() for name in originals}
    save(photos / "0.jpg", originals["0.jpg"], caption="a caption that was added later")
    for name, orientation in {"1.jpg": 6, "2.jpg": 3}.items():
        save(photos / name, originals[name], orientation)
        after = (photos / name).read_bytes()
        assert len(after) == len(before[name]) and after[-4096:] == before[name][-4096:]
    assert counts(work) == dict(labelled=2, pool=2)
    succeeds("project", "next", work, "--budget", 4)
    assert sorted(picks_of(work / "batches/batch-002")) == ["1.jpg", "2.jpg"]
    assert counts(work) == dict(labelled=2, pending=2)


def test_an_answer_for_a_replaced_file_is_not_put_on_its_successor(work, photos, originals, tmp_path):
    save(photos / "0.jpg", originals["0.jpg"].transpose(Image.Transpose.FLIP_LEFT_RIGHT))
    succeeds("project", "next", work, "--budget", 4)
    second = work / "batches/batch-002"
    assert picks_of(second) == ["0.jpg"]
    succeeds("project", "import", work, tmp_path / "a.json")
    assert counts(work) == dict(labelled=3, pending=1) and status_of(work)["set_aside"] == ["0.jpg"]
    older = answer(second, {"0.jpg": [("2", 9, 9, 20, 20)]}, tmp_path / "b.json", "2026-01-01T10:00:00Z")
    for file in (older, tmp_path / "a.json"):
        succeeds("project", "import", work, file)
    assert status_of(work)["classes"] == {"1": 3, "2": 1} | dict.fromkeys("03456789", 0)
    save(photos / "first.jpg", originals["0.jpg"])
    assert status_of(work)["classes"]["1"] == 4


def test_a_label_follows_its_file_within_the_folder(work, photos, scenes, tmp_path):
    (photos / "done").mkdir()
    (photos / "0.jpg").rename(photos / "done/0.jpg")
    (photos / "1.jpg").rename(photos / "done/first.jpg")
    shutil.copy(photos / "2.jpg", photos / "copy.jpg")
    shutil.copy(scenes / "val/val-0000.png", photos / "new.png")
    succeeds("project", "import", work, tmp_path / "a.json")
    assert counts(work) == dict(labelled=4, copies=1, pool=1)
    out = succeeds("project", "next", work, "--budget", 4)
    assert "training on 4 images" in out and picks_of(work / "batches/batch-002") == ["new.png"]
    assert len(Shards(sorted(work.glob("round-0/predictions/labelled/**/*.safetensors")))) == 4
    succeeds("project", "export", work, tmp_path / "out")
    assert (tmp_path / "out/train/done/first.jpg").read_bytes() == (photos / "done/first.jpg").read_bytes()


def test_labels_from_before_outlast_new_metadata(scenes, model, tmp_path):
    data, folder = shutil.copytree(scenes, tmp_path / "data"), tmp_path / "work"
    succeeds("project", "init", folder, "--images", data, "--labelled", data, *model, *QUICK)
    before = counts(folder)
    Image.open(file := data / "train/train-0000.png").save(file, compress_level=0, dpi=(300, 300))
    assert counts(folder) == before
