import json
from urllib.parse import quote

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


def write_cvat(root):
    draw(root / "images")
    box = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'
    shapes = {name: "".join(box.format(label, *corners) for label, corners in boxes) for name, boxes in TRUTH.items()}
    images = "".join(f'<image name="{name}" width="80" height="40">{text}</image>' for name, text in shapes.items())
    (root / "annotations.xml").write_text(f"<annotations><meta/>{images}</annotations>", "utf-8-sig")


def write_label_studio(root):
    def result(label, x1, y1, x2, y2):
        value = dict(x=x1 / 0.8, y=y1 / 0.4, width=(x2 - x1) / 0.8, height=(y2 - y1) / 0.4, rectanglelabels=[label])
        return dict(type="rectanglelabels", value=value)

    draw(root / "images")
    results = {name: [result(label, *box) for label, box in boxes] for name, boxes in TRUTH.items()}
    url = "/data/local-files/?d=somewhere/{}"
    tasks = [dict(data=dict(img=url.format(quote(name))), annotations=[dict(result=results[name])]) for name in TRUTH]
    tasks.append(dict(data=dict(img=url.format("pending.jpg")), annotations=[]))
    (root / "export.json").write_text(json.dumps(tasks), "utf-8-sig")


def contents(data):
    """Each image's named boxes, over both splits."""
    found = {}
    for part in (data.train, data.val):
        boxes = iter(zip(part.labels, part.boxes.round(3).tolist(), strict=True))
        for name, count in zip(part.images.names, part.counts, strict=True):
            found[name] = [(part.classes[label], box) for label, box in (next(boxes) for _ in range(count))]
    return found


@pytest.mark.parametrize("write", [write_coco, write_voc, write_yolo, write_cvat, write_label_studio])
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
        content["images"][1]["file_name"] = "b e\N{COMBINING ACUTE ACCENT}.jpg"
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
        (write_voc, "Annotations/a.xml", "<size>", "<a>" * 100_000, "nested past the limit of 100 levels"),
        (write_cvat, "annotations.xml", 'xtl="10"', 'xtl="1,0"', "annotations.xml: a.jpg: xtl is '1,0'"),
        (write_cvat, "annotations.xml", 'label="cat"', "", "a.jpg: a box has no label"),
        (write_cvat, "annotations.xml", 'height="40"', 'height="80"', "stated to be 80×80"),
        (write_cvat, "annotations.xml", "<annotations>", '<!DOCTYPE a [<!ENTITY e "x">]><annotations>', "entities"),
        (write_label_studio, "export.json", '["cat"]', '["cat", "no"]', "task 1: a rectangle has 2 labels"),
        (write_label_studio, "export.json", '"rectanglelabels",', '"rect",', "the type 'rect' gives no box"),
        (write_coco, "instances.json", '"a.jpg"', r'"a\u0000\n.jpg"', r"a\\x00\\n.jpg is missing"),
        (write_label_studio, "export.json", '"x": 12.5', '"x": null', "task 1: x or y is missing"),
        (write_label_studio, "export.json", '["cat"]', "[" * 100_000, "nested too deeply"),
        (write_yolo, "data.yaml", "[cat, no]", "[" * 700, "not valid YAML"),
        (write_yolo, "train/labels/c.txt", "1\t", "2\t", "c.txt: line 1: class 2 is not among the 2"),
        (write_yolo, "train/labels/c.txt", "0.125 0.125", "10 5", "look like pixels"),
        (write_yolo, "train/labels/c.txt", "0.25 0.25", "0.25", "3 values follow the class"),
        (write_yolo, "data.yaml", "nc: 2", "nc: 3", "'nc' does not agree"),
        (write_yolo, "data.yaml", "train\\images", "elsewhere", "cannot find the train images"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else None,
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


@pytest.mark.parametrize("ids", [(0, 1, 2), (7, 3, 900), ("a", "b", "07"), (2**32, 2**64, 2**70)])
def test_coco_ids_of_any_kind_and_annotations_in_any_order(tmp_path, ids):
    def change(content):
        for image in content["images"]:
            image["id"] = ids[image["id"]]
        for box in content["annotations"]:
            box["image_id"] = ids[box["image_id"]]
        content["annotations"].insert(1, content["annotations"].pop())

    write_coco(tmp_path, change)
    assert contents(datasets.load(tmp_path)) == TRUTH


def test_written_coco_reads_back_here_and_in_pycocotools(tmp_path):
    from pycocotools.coco import COCO

    write_coco(tmp_path, lambda content: content["annotations"][1].update(iscrowd=1, area=7))
    whole, problems = datasets.load_all(tmp_path)
    datasets.write_coco(whole, tmp_path / "again.json")
    assert datasets.load_all(tmp_path / "again.json")[0].fingerprints() == whole.fingerprints() and not problems
    coco = COCO(tmp_path / "again.json")
    box = coco.imgToAnns[1][1]
    assert (coco.cats[box["category_id"]]["name"], box["bbox"], box["iscrowd"], box["area"]) == (
        "no",
        [40, 10, 40, 30],
        1,
        7,
    )


def test_cvat_tags_are_classes(tmp_path):
    draw(tmp_path / "images")
    tags = {"a.jpg": '<tag label="cat"/>', "b é.jpg": "", "c.JPG": '<tag label="dog"/>'}
    images = "".join(f'<image name="{name}">{tag}</image>' for name, tag in tags.items())
    (tmp_path / "annotations.xml").write_text(f"<annotations>{images}</annotations>")
    whole, problems = datasets.load_all(tmp_path / "annotations.xml")
    assert (whole.task, whole.classes, whole.images.names) == ("classification", ("cat", "dog"), ["a.jpg", "c.JPG"])
    assert [problem.message for problem in problems] == ["1 images have no class; left out"]


@pytest.mark.parametrize(
    ("shape", "keypoints"),
    [
        ("[2, 2]", "0.2 0.3 0.9 0.9"),
        ("[2, 3]", "0.2 0.3 1 0.9 0.9 1"),
        ("[1, 3]", "0.2 0.3 2"),
        (None, "0.2 0.3 2 0.0 0.0 0"),  # Label Studio's export states no shape
        (None, "0.2 0.3 2"),
        (None, "0.0 0.0 0 0.0 0.0 0"),
    ],
)
def test_yolo_keypoints_leave_the_box_as_it_is(tmp_path, shape, keypoints):
    write_yolo(tmp_path)
    (tmp_path / "train/labels/c.txt").write_text(f"1 0.125 0.125 0.25 0.25 {keypoints}")
    if shape:
        (tmp_path / "train/labels/a.txt").write_text(
            f"0 0.25 0.375 0.25 0.5 {keypoints}\n1 0.75 0.625 0.5 0.75 {keypoints}"
        )
        with (tmp_path / "data.yaml").open("a") as file:
            file.write(f"kpt_shape: {shape}\n")
    assert contents(datasets.load(tmp_path)) == TRUTH


def test_a_yolo_polygon_along_the_edges_is_not_taken_for_keypoints(tmp_path):
    write_yolo(tmp_path)
    (tmp_path / "train/labels/c.txt").write_text("1 0.25 0 0.25 0.25 0.1 0.25 0 0.25 0 0")
    assert contents(datasets.load(tmp_path)) == TRUTH


@pytest.mark.parametrize("suffix", ["TXT", "Txt"])
def test_a_yolo_label_file_may_have_its_suffix_in_any_case(tmp_path, suffix):
    write_yolo(tmp_path)
    (tmp_path / "train/labels/c.txt").rename(tmp_path / f"train/labels/c.{suffix}")
    assert contents(datasets.load(tmp_path)) == TRUTH


def test_a_yolo_label_file_with_no_image_is_listed(tmp_path):
    write_yolo(tmp_path)
    (tmp_path / "train/images/c.JPG").unlink()
    assert str(tmp_path / "train/labels/c.txt") in [problem.file for problem in datasets.summarise(tmp_path).problems]


def test_a_vast_annotation_file_is_refused_unread(tmp_path):
    with (tmp_path / "instances.json").open("wb") as file:
        file.truncate(2**31 + 1)
    with pytest.raises(PpalError, match="larger than the limit of 2 GiB"):
        datasets.load(tmp_path)
