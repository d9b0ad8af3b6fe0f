import json

import numpy as np
import pytest
from PIL import Image

from ppal import PpalError, datasets
from tests.support import ppal_cli

TRUTH = {
    "a.jpg": [("cat", [10, 5, 30, 25]), ("no", [40, 10, 80, 40])],
    "b é.jpg": [],
    "c.JPG": [("no", [0, 0, 20, 10])],
}


def draw(folder, names=TRUTH, size=(80, 40)):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        noise = np.random.default_rng(list(f"{folder.parent.name}/{folder.name}/{name}".encode())).integers(
            0, 255, (*size[::-1], 3)
        )
        Image.fromarray(noise.astype(np.uint8)).save(folder / name)


def write_coco(root, change=lambda content: None):
    draw(root / "images")
    content = {
        "images": [{"id": i, "file_name": name, "width": 80, "height": 40} for i, name in enumerate(TRUTH)],
        "categories": [{"id": 90, "name": "no"}, {"id": 0, "name": "cat"}],
        "annotations": [
            {"id": 1, "image_id": i, "category_id": {"cat": 0, "no": 90}[label], "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for i, boxes in enumerate(TRUTH.values())
            for label, (x1, y1, x2, y2) in boxes
        ],
    }
    change(content)
    (root / "instances.json").write_text(json.dumps(content), "utf-8-sig")


def write_voc(root, truth=TRUTH, sets=None):
    draw(root / "JPEGImages", truth)
    (root / "Annotations").mkdir()
    for name, boxes in truth.items():
        corner_tags = "xmin", "ymin", "xmax", "ymax"
        objects = "".join(
            f"<object><name> {label} </name><part><name>head</name></part><bndbox>"
            + "".join(f"<{tag}>{value + 1}</{tag}>" for tag, value in zip(corner_tags, box, strict=True))
            + "</bndbox></object>"
            for label, box in boxes
        )
        xml = f"<annotation><filename>stale.jpg</filename><size><width>0</width></size>{objects}</annotation>"
        (root / "Annotations" / f"{name[:-4]}.xml").write_text(xml)
    for split, stems in (sets or {}).items():
        (root / "ImageSets/Main").mkdir(parents=True, exist_ok=True)
        (root / f"ImageSets/Main/{split}.txt").write_text("\r\n".join(stems))


def write_yolo(root):
    draw(root / "train/images")
    (root / "train/labels").mkdir()
    (root / "train/labels/a.txt").write_text(
        "0 0.25 0.375 0.25 0.5\r\n\r\n1 0.5 0.25 1 0.25 1 1 0.7 1\r\n", "utf-8-sig"
    )
    (root / "train/labels/c.txt").write_text("1\t0.125 0.125 0.25 0.25")
    (root / "data.yaml").write_text(
        "names: [cat, no]\nnc: 2\ntrain: ..\\export-2\\train\\images\ntest: ../test/images\n"
    )


def contents(data):
    """Each image's named boxes, over both splits."""
    found = {}
    for part in (data.train, data.val):
        boxes = iter(zip(part.labels, part.boxes.round(3).tolist(), strict=True))
        for name, count in zip(part.images.names, part.counts, strict=True):
            found[name] = [(part.classes[label], box) for label, box in (next(boxes) for _ in range(count))]
    return found


@pytest.mark.parametrize("write", [write_coco, write_voc, write_yolo])
def test_every_format_gives_the_same_boxes(write, tmp_path):
    write(tmp_path)
    (tmp_path / "._junk.json").write_bytes(b"\0\5")
    data = datasets.load(tmp_path)
    assert contents(data) == TRUTH
    assert not any(problem.fatal for problem in data.problems)


def test_coco_as_tools_write_it(tmp_path):
    def change(content):
        for image in content["images"]:
            image.update(id=str(image["id"] + 2**33), file_name="C:\\Users\\me\\" + image["file_name"], width=None)
        for box in content["annotations"]:
            box.update(image_id=float(box["image_id"] + 2**33), category_id=str(box["category_id"]), iscrowd="0")
        first, second, third = content["annotations"]
        first["bbox"], second["bbox"] = [30, 25, -20, -20], ["40", "10", "60", "30"]
        content["annotations"].append({**third, "bbox": [5, 5, 0, 9]})

    write_coco(tmp_path, change)
    data = datasets.load(tmp_path / "instances.json")
    assert contents(data) == TRUTH
    assert not data.train.ignored.any()
    assert sorted((problem.place, problem.message.rpartition("; ")[2]) for problem in data.problems) == [
        ("annotations[0]", "put right"),
        ("annotations[1]", "clipped"),
        ("annotations[3]", "left out"),
    ]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
def test_sizes_are_those_of_the_image_that_the_model_sees(tmp_path, suffix):
    import mmcv

    exif = Image.Exif()
    exif[0x0112] = 6
    path = tmp_path / f"turned{suffix}"
    Image.new("RGB", (80, 40)).save(path, exif=exif)
    assert datasets.images.inspect(str(path))[1::-1] == mmcv.imfrombytes(path.read_bytes()).shape[:2]


@pytest.mark.parametrize(
    ("write", "file", "old", "new", "cause"),
    [
        (write_coco, "instances.json", '"width": 80', '"width": 160', "stated to be 160×40, but the image is 80×40"),
        (write_coco, "instances.json", '"a.jpg"', '"gone.jpg"', "gone.jpg is missing"),
        (write_coco, "instances.json", '"category_id": 90', '"category_id": 7', r"annotations\[1\]: category_id 7"),
        (write_coco, "instances.json", "[10, 5,", "[NaN, 5,", r"annotations\[0\]: bbox is nan"),
        (write_coco, "instances.json", '"id": 2,', '"id": 0,', "the id 0 is used twice"),
        (write_coco, "instances.json", '"c.JPG"', '"a.jpg"', "annotated twice"),
        (write_coco, "instances.json", "]}]}", "]}", "not valid JSON"),
        (write_coco, "instances.json", '"no"', "[" * 100_000, "nested too deeply"),
        (write_voc, "Annotations/a.xml", "<xmin>11", "<xmin>1,1", "a.xml: object 1: xmin is '1,1'"),
        (write_voc, "Annotations/a.xml", "</annotation>", "", "a.xml: not valid XML"),
        (write_voc, "Annotations/a.xml", "<annotation>", '<!DOCTYPE a [<!ENTITY e "x">]><annotation>', "entities"),
        (write_yolo, "train/labels/c.txt", "1\t", "2\t", "c.txt: line 1: class 2 is not among the 2"),
        (write_yolo, "train/labels/c.txt", "0.125 0.125", "10 5", "look like pixels"),
        (write_yolo, "train/labels/c.txt", "0.25 0.25", "0.25", "3 values follow the class"),
        (write_yolo, "data.yaml", "nc: 2", "nc: 3", "'nc' does not agree"),
        (write_yolo, "data.yaml", "train\\images", "elsewhere", "cannot find the train images"),
    ],
)
def test_faults_are_named_with_their_file_and_place(tmp_path, write, file, old, new, cause):
    write(tmp_path)
    text = (tmp_path / file).read_text()
    assert old in text
    (tmp_path / file).write_text(text.replace(old, new))
    with pytest.raises(PpalError, match=cause):
        datasets.load(tmp_path).require_usable()
    assert ppal_cli("data", "check", tmp_path).code == 1


def test_vocdevkit_is_both_trainvals_and_the_test_set_of_2007(tmp_path):
    box = [("cat", [1, 1, 9, 9])]
    write_voc(tmp_path / "VOC2007", {"1.jpg": box, "2.jpg": box}, {"trainval": ["1"], "val": ["1"], "test": ["2"]})
    write_voc(tmp_path / "VOC2012", {"2012_1.jpg": [("ant", box[0][1])], "2012_2.jpg": box}, {"trainval": ["2012_1"]})
    data = datasets.load(tmp_path)
    assert (data.train.images.names, data.val.images.names) == (["1.jpg", "2012_1.jpg"], ["2.jpg"])
    assert contents(data)["2012_1.jpg"][0][0] == "ant"


def test_evaluation_classes_match_by_name_and_copies_leave_the_pool(tmp_path):
    write_coco(tmp_path / "pool")
    write_voc(tmp_path / "val", {"x.jpg": [("cat", [1, 1, 9, 9])]})
    (tmp_path / "val/JPEGImages/x.jpg").write_bytes((tmp_path / "pool/images/a.jpg").read_bytes())
    data = datasets.load(tmp_path / "pool", tmp_path / "val")
    assert data.val.classes == ("no", "cat") and data.val.labels.tolist() == [1]
    assert data.train.images.names == ["b é.jpg", "c.JPG"]

    write_voc(tmp_path / "other", {"x.jpg": [("Cat", [1, 1, 9, 9])]})
    with pytest.raises(PpalError, match="are not the training data's"):
        datasets.load(tmp_path / "pool", tmp_path / "other")


def test_the_hold_out_is_fixed_and_apart(scenes):
    first, again = (datasets.load(scenes / "annotations/instances_train.json") for _ in range(2))
    assert (len(first.train), len(first.val)) == (48, 12)
    assert first.val.images.names == again.val.images.names
    assert not set(first.val.images.names) & set(first.train.images.names)
    assert len(datasets.load(scenes, holdout=0.5).val) == 36


def test_ultralytics_layout_has_no_test_split_unless_it_is_there(tmp_path):
    for split in ("train", "val"):
        draw(tmp_path / "images" / split, ["a.jpg"])
        (tmp_path / "labels" / split).mkdir(parents=True)
        (tmp_path / "labels" / split / "a.txt").write_text("1 0.5 0.5 1 1")
    (tmp_path / "set.yaml").write_text("path: ../datasets/x\ntrain: images/train\nval: images/val\nnames: {1: b, 0: a}")
    data = datasets.load(tmp_path)
    assert (len(data.train), len(data.val), data.train.classes, data.problems) == (1, 1, ("a", "b"), [])
