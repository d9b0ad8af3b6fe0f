import json

import numpy as np
import pytest
from pycocotools.coco import COCO

from ppal import PpalError, datasets
from ppal.predictions.coco import read_results

NAMES = ["000007.jpg", "day/a.jpg", "night/a.jpg", "v1.2 é.PNG"]
IMAGES = datasets.Images(NAMES, NAMES, np.tile([100, 50], (4, 1)), np.zeros(4, int))
INDEX = dict(images=[dict(id=7, file_name="night/a.jpg")], categories=[dict(id=18, name="dog"), dict(id=3, name="car")])


def read(folder, *changes, index=None, classes=None, **options):
    found = [dict(image_id=7, category_id=3, bbox=[10, 20, 30, 40], score=0.5) | change for change in changes]
    (folder / "results.json").write_text(json.dumps(found), "utf-8-sig")
    (folder / "index.json").write_text(json.dumps(index))
    return read_results(folder / "results.json", IMAGES, index and folder / "index.json", classes, **options)


@pytest.mark.parametrize(
    ("change", "row"),
    [
        (dict(image_id=7), 0),
        (dict(image_id="000007"), 0),
        (dict(image_id="night/a"), 2),
        (dict(image_id="v1.2 e\N{COMBINING ACUTE ACCENT}"), 3),
        (dict(image_id="C:\\photos\\day\\a.jpg"), 1),
        (dict(file_name="/photos/night/a.jpg"), 2),
    ],
)
def test_images_match_by_name_stem_or_number(tmp_path, change, row):
    table, classes = read(tmp_path, change)
    assert (table.image_ids, table.counts.tolist(), classes) == (NAMES, np.eye(4)[row].tolist(), ("3",))
    assert table.boxes.tolist() == [[10, 20, 40, 50]]


@pytest.mark.parametrize(
    ("ids", "options", "expected"),
    [
        ((3, 18), dict(index=INDEX), ["car", "dog"]),
        (("3", 18.0), dict(index=INDEX, classes=["dog", "cat", "car"]), ["car", "dog"]),
        ((0, 1), dict(classes=["a", "b", "c"]), ["a", "b"]),
        ((3, 1), dict(classes=["a", "b", "c"]), ["c", "a"]),
    ],
)
def test_classes_match_by_name(tmp_path, ids, options, expected):
    table, classes = read(tmp_path, *(dict(category_id=one) for one in ids), **options)
    assert [classes[label] for label in table.labels] == expected
    assert table.counts[2 if "index" in options else 0] == 2


def test_vectors_follow_their_detections(tmp_path):
    names = ["night/a", "lost", "000007", "night/a"]
    changes = [dict(image_id=name, category_id=0, features=[at, 1], probs=[at / 4]) for at, name in enumerate(names)]
    table, _ = read(tmp_path, *changes, changes[0] | dict(bbox=[200, 0, 5, 5]), classes=["a"], left_out=["lost.jpg"])
    assert table.features[:, 0].tolist() == (4 * table.probs[:, 0]).tolist() == [2, 0, 3]
    assert len(read(tmp_path, classes=["a"])[0].labels) == 0


@pytest.mark.parametrize(
    ("changes", "options", "cause"),
    [
        ([dict(image_id=8)], {}, "the image '8' matches no image; give an index"),
        ([dict(image_id="a.jpg")], {}, "could be any of day/a.jpg, night/a.jpg"),
        ([dict(file_name=f"{folder}/000007.jpg") for folder in "xy"], {}, "both 'x/000007.jpg' and 'y/000007.jpg'"),
        ([dict(image_id=8)], dict(index=INDEX), "image_id 8 is not among the index's"),
        (
            [{}],
            dict(index=INDEX | dict(images=[INDEX["images"][0] | dict(width=50, height=100)])),
            "stated to be 50×100",
        ),
        ([dict(category_id=4)], dict(index=INDEX), "category_id 4 is not among"),
        ([{}], dict(index=INDEX, classes=["dog"]), "its classes car are not among dog"),
        ([dict(category_id=1)], dict(classes=["a", "b"]), "could count from 0 or from 1"),
        ([dict(category_id=90)], dict(classes=["a", "b"]), "do not fit 2 classes"),
        ([dict(probs=[0.5, 0.1])], {}, "needs all the classes"),
        ([dict(features=[1]), dict(features=[1, 2])], {}, "detection 1: features must be"),
        ([dict(features=[1]), {}], {}, "detection 1: features must be"),
        ([dict(score=87)], {}, r"scores must lie in \[0, 1\]"),
        ([dict(score=None)], {}, r"\$\[0\].score"),
        ([dict(bbox=[0.1, 0.2, 0.3, 0.4])], {}, "look like fractions"),
    ],
)
def test_doubts_are_errors(tmp_path, changes, options, cause):
    with pytest.raises(PpalError, match=cause):
        read(tmp_path, *changes, **options)


def test_real_detections_are_read_as_pycocotools_reads_them(shared):
    path, images = (
        shared / "formats/coco-results/padilla/coco_dets.json",
        datasets.scan(shared / "data/voc-100/images").images,
    )
    table, classes = read_results(path, images)
    coco = COCO(path)
    by_name = {image["file_name"]: coco.imgToAnns[key] for key, image in coco.imgs.items()}
    found = [one for name in images.names for one in by_name.get(name, [])]
    assert table.counts.tolist() == [len(by_name.get(name, [])) for name in images.names]
    assert [classes[label] for label in table.labels] == [coco.cats[one["category_id"]]["name"] for one in found]
    np.testing.assert_allclose(table.scores, [one["score"] for one in found], rtol=1e-6)
    np.testing.assert_allclose(table.boxes[:, :2], np.clip([one["bbox"][:2] for one in found], 0, None))


@pytest.mark.parametrize("image_id", [7, 8])
def test_a_detections_file_name_counts_before_an_id_of_the_index(tmp_path, image_id):
    table, _ = read(tmp_path, dict(image_id=image_id, file_name="000007.jpg"), index=INDEX)
    assert table.counts.tolist() == [1, 0, 0, 0]


def test_the_index_settles_a_file_name_that_several_images_have(tmp_path):
    assert read(tmp_path, dict(file_name="a.jpg"), index=INDEX)[0].counts.tolist() == [0, 0, 1, 0]
