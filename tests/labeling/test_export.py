import csv
import io
import json
import shutil
import sys
from dataclasses import replace
from urllib.parse import unquote
from xml.etree.ElementTree import fromstring
from zipfile import ZipFile

import numpy as np
import pytest
from PIL import Image

from ppal import PpalError, Predictions, datasets
from ppal.labeling import UNKNOWN, label_studio, read_manifest, server, sheets, write_batch
from tests.labeling.support import BOXES, CLASSES, HEIGHT, NAMES, SUGGESTED, WIDTH, assert_boxes, sent_batch, tasks_in


def test_every_image_is_sent_upright_in_a_form_that_browsers_show(sent):
    one = sent.detection
    for name, task in zip(NAMES, tasks_in(one.folder), strict=True):
        file = one.folder.parent / unquote(task["data"]["image"].removeprefix("/data/local-files/?d="))
        image = Image.open(file)
        assert (image.size, image.mode, dict(image.getexif())) == ((WIDTH, HEIGHT), "RGB", {})
        assert image.format == {".jpg": "JPEG", ".png": "PNG"}[file.suffix]
        if name == "deep.tif":
            assert image.getpixel((5, 5)) == (255, 255, 255)
        else:
            np.testing.assert_allclose(
                [image.getpixel((70, 70)), image.getpixel((240, 140))], 224 * np.eye(3)[::2], atol=9
            )
        assert (file.read_bytes() == (one.root / name).read_bytes()) == (name.endswith(("0001.jpg", "1.png")))


def test_label_studios_tasks_are_in_percent_and_are_no_finished_work(sent):
    first, second, *_ = tasks_in(sent.detection.folder)
    assert set(first) == {"data", "predictions"} and set(second) == {"data"}
    (prediction,) = first["predictions"]
    assert prediction["result"][1]["value"] == dict(
        x=56.25, y=45, width=37.5, height=45, rotation=0, rectanglelabels=[CLASSES[1]]
    )
    view = fromstring((sent.detection.folder / "label-studio/config.xml").read_text())
    assert [label.get("alias") or label.get("value") for label in view.iter("Label")] == list(CLASSES)
    assert [choice.get("value") for choice in view.iter("Choice")] == [UNKNOWN]


def test_new_classes_join_a_config_that_was_edited(sent):
    batch = sent.classification.batch
    edited = label_studio.config(batch).replace("<View>", '<View><Header value="Look closely"/>')
    assert label_studio.config(batch, edited) == edited
    view = fromstring(label_studio.config(replace(batch, classes=(*CLASSES, "green")), edited))
    assert view[0].tag == "Header" and [one.get("value") for one in view.iter("Choice")][2:] == ["green", UNKNOWN]
    with pytest.raises(PpalError, match="has no RectangleLabels"):
        label_studio.config(sent.detection.batch, edited)


@pytest.mark.parametrize("kind", ["coco", "xml"])
def test_cvats_archives_are_data_sets_with_flat_names(sent, tmp_path, kind):
    ZipFile(sent.detection.folder / f"cvat-{kind}.zip").extractall(tmp_path)
    whole, problems = datasets.load_all(tmp_path)
    assert not problems and whole.classes == CLASSES and whole.counts.tolist() == [2, 0, 2, 2, 2, 2, 2, 2]
    assert all(name[0].isalpha() and "/" not in name for name in whole.images.names)
    assert_boxes([(CLASSES[label], *box) for label, box in zip(whole.labels, whole.boxes, strict=True)], SUGGESTED * 7)
    assert not (sent.classification.folder / "cvat-coco.zip").exists()


def test_names_stay_text_in_a_spreadsheet(sent):
    rows = list(csv.reader(io.StringIO((sent.detection.folder / "picks.csv").read_text("utf-8-sig"))))
    assert rows[0] == ["rank", "image", "dcus", "sent_as"] and rows[2][:3] == ["2", "'=1+1.png", "0.5"]


@pytest.mark.parametrize("task", ["detection", "classification"])
def test_the_manifest_holds_after_a_move(sent, tmp_path, task):
    one = getattr(sent, task)
    folder = shutil.copytree(one.folder, tmp_path / "moved")
    assert str(one.root.parent) not in (folder / "manifest.json").read_text()
    batch = read_manifest(folder, tmp_path / "photos")
    assert batch.images.paths == [str(tmp_path / "photos" / name) for name in NAMES]
    for field in ("name", "task", "classes", "reasons", "suggested"):
        assert getattr(batch, field) == getattr(one.batch, field)
    assert batch.sent.fingerprints() == one.batch.sent.fingerprints()
    (folder / "manifest.json").write_text(json.dumps({"version": 3}))
    with pytest.raises(PpalError, match="later version"):
        read_manifest(folder, tmp_path)


def test_a_batch_that_fails_has_no_manifest_and_none_joins_the_pool(tmp_path):
    batch, root = sent_batch(tmp_path), tmp_path / "images"
    write_batch(replace(batch, suggestions=Predictions.empty(NAMES, 2), reasons=[{}] * 8), root / "inside", root)
    assert datasets.scan(root).images.names == NAMES
    (root / NAMES[-1]).unlink()
    with pytest.raises(PpalError, match=r"turned\.jpg is missing"):
        write_batch(batch, root / "inside", root)
    assert not (root / "inside/manifest.json").exists()


def test_contact_sheets_are_bounded_and_show_the_boxes(sent, tmp_path, monkeypatch):
    monkeypatch.setattr(sheets, "_COLUMNS", 3)
    monkeypatch.setattr(sheets, "_ROWS", 1)
    sheets.write_sheets(sent.detection.batch, sorted((sent.detection.folder / label_studio.IMAGES).iterdir()), tmp_path)
    assert {file.name for file in tmp_path.iterdir()} == {f"contact-sheet{page}.jpg" for page in ("", "-2", "-3")}
    grey = np.asarray(Image.open(tmp_path / "contact-sheet-2.jpg"), int)[6:262, 6:262]  # the 16-bit image
    x1, y1, x2, y2 = np.array(BOXES[1][1]) * 0.8 + [0, 48, 0, 48]
    rows, columns = np.nonzero(grey[..., 1] > grey[..., 0] + 50)
    np.testing.assert_allclose([columns.min(), rows.min(), columns.max(), rows.max()], [x1, y1 - 13, x2, y2], atol=3)


@pytest.mark.parametrize(
    ("typed", "address", "project"),
    [
        (" http://localhost:8080/ ", "http://localhost:8080", None),
        ("http://localhost:8080/projects/?page=1", "http://localhost:8080", None),
        ("https://localhost/studio/projects/12/data?tab=3&task=9", "https://localhost/studio", 12),
        ("http://projects/projects/7", "http://projects", 7),
    ],
)
def test_an_address_may_be_copied_from_the_browser(typed, address, project):
    assert server.parse_address(typed) == (address, project)


@pytest.mark.parametrize(
    ("url", "token", "cause"),
    [
        ("http://127.0.0.1:1", "s3cret", "pip install label-studio-sdk"),
        ("http://me:s3cret@127.0.0.1:1", "s3cret", "must look like"),
        ("http://127.0.0.1:1", "s3cret\nmore", "malformed"),
    ],
)
def test_a_server_is_not_called_without_the_sdk_a_url_and_a_token(monkeypatch, url, token, cause):
    monkeypatch.setitem(sys.modules, "label_studio_sdk", None)
    with pytest.raises(PpalError, match=cause) as caught:
        server.pull(url, token, 1, [])
    assert "s3cret" not in str(caught.value)
