import json
from dataclasses import replace
from xml.etree.ElementTree import fromstring, tostring
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZipFile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.patches import Ellipse, Rectangle

from ppal import PpalError, Predictions, datasets
from ppal.datasets import frames
from ppal.labeling import UNKNOWN, Batch, read_answers
from tests.labeling.support import (
    CLASSES,
    HEIGHT,
    NAMES,
    SUGGESTED,
    WIDTH,
    assert_boxes,
    choice,
    rectangle,
    tasks_in,
    turned_30_degrees,
)

BOX = rectangle("red", 10, 20, 30, 40)
SHAPE = '<box label="red" xtl="10" ytl="20" xbr="40" ybr="60"/>'


def from_label_studio(one, path, *annotations, change=lambda tasks: None, **options):
    """The answers when the first task has `annotations`."""
    tasks = tasks_in(one.folder)
    tasks[0]["annotations"] = annotations
    change(tasks)
    (path / "export.json").write_text(json.dumps(tasks), "utf-8-sig")
    return read_answers(path / "export.json", [one.batch], **options).answers


def from_cvat(one, path, shapes=None, change=lambda root: None, **options):
    """The answers when the first image has `shapes`."""
    root = fromstring(ZipFile(one.folder / "cvat-xml.zip").read("annotations.xml"))
    if shapes is not None:
        root.find("image")[:] = fromstring(f"<a>{shapes}</a>")
    change(root)
    (path / "annotations.xml").write_bytes(tostring(root))
    return read_answers(path / "annotations.xml", [one.batch], **options).answers


def from_coco(one, path, change, **options):
    content = json.loads(ZipFile(one.folder / "cvat-coco.zip").read("annotations/instances_default.json"))
    change(content)
    with ZipFile(path / "export.zip", "w") as archive:
        archive.writestr("annotations/instances_default.json", json.dumps(content))
    return read_answers(path / "export.zip", [one.batch], **options).answers


def test_a_real_servers_export(shared):
    names = [f"BloodImage_{number:05d}" for number in range(7)]
    images = datasets.Images(names, names, np.tile([640, 480], (7, 1)), np.zeros(7, int))
    batch = Batch("batch-1", "detection", ("WBC", "RBC"), images, Predictions.empty(names, 2), [{}] * 7)
    answers = read_answers(shared / "formats/label-studio-json/server-1.23/export_full.json", [batch]).answers
    states = [(answer.state, len(answer.boxes)) for answer in answers]
    assert states == [
        ("labelled", 3),
        ("labelled", 2),
        ("labelled", 0),
        ("skipped", 0),
        ("labelled", 3),  # the ground truth, though the other annotation is newer
        *[("pending", 0)] * 2,
    ]
    assert_boxes(answers[0].boxes[:1], [("WBC", 260, 177, 491, 376)])  # as in the data set's VOC file
    assert_boxes(answers[1].boxes[:1], [("WBC", *turned_30_degrees(256, 96, 160, 60))])
    assert answers[0].time == "2027-01-02T15:17:48.606517Z"


@given(*[st.floats(1, 500)] * 4, st.floats(-360, 360))
def test_turned_shapes_are_enclosed_as_matplotlib_does(x, y, width, height, degrees):
    corners = x, y, x + width, y + height
    for ours, theirs in [
        (frames.turned(corners, degrees, (x, y)), Rectangle((x, y), width, height, angle=degrees)),
        (frames.turned(corners, degrees), Rectangle((x, y), width, height, angle=degrees, rotation_point="center")),
        (frames.ellipse(x, y, width / 2, height / 2, degrees), Ellipse((x, y), width, height, angle=degrees)),
    ]:
        points = theirs.get_patch_transform().transform(
            theirs.get_path().vertices if isinstance(theirs, Rectangle) else CIRCLE
        )
        np.testing.assert_allclose(ours, [*points.min(0), *points.max(0)], atol=0.01)


CIRCLE = np.column_stack([np.cos(np.arange(0, 6.3, 0.005)), np.sin(np.arange(0, 6.3, 0.005))])


def test_which_of_label_studios_annotations_counts(sent, tmp_path):
    def first(*annotations, **options):
        return from_label_studio(sent.detection, tmp_path, *annotations, **options)[0]

    old, new = (
        dict(result=[BOX], updated_at="2027-01-02T12:00:00+02:00"),
        dict(result=[], updated_at="2027-01-02T11:00:00Z"),
    )
    assert (first(new, old).state, first(new, old).boxes, first(new, old).time) == (
        "labelled",
        [],
        "2027-01-02T11:00:00.000000Z",
    )
    assert first(new, old | dict(ground_truth=True)).boxes == first(new | dict(was_cancelled=True), old).boxes != []
    assert first(old | dict(was_cancelled=True)).state == "skipped"
    assert first(change=lambda tasks: tasks[0].update(drafts=[old])).state == "pending"
    assert first(dict(result=[BOX, choice(UNKNOWN, "verdict")])).state == "unknown"
    assert (
        first(old, change=lambda tasks: tasks.append(tasks[0] | dict(annotations=[new]))).boxes == []
    )  # imported twice
    converted = dict(result=tasks_in(sent.detection.folder)[0]["predictions"][0]["result"], parent_prediction=1)
    assert first(converted).state == "pending"
    assert first(converted, reviewed=True).state == first(converted | dict(lead_time=2)).state == "labelled"


def test_label_studios_shapes(sent, tmp_path):
    bare = dict(id="x", type="rectangle", value=dict(x=50, y=10, width=10, height=20, rotation=30))
    results = [
        bare,
        bare | dict(type="labels", value=bare["value"] | dict(labels=[" green  car"])),
        rectangle("red", 40, 60, -30, -40),
        rectangle("red", 300, -20, 90, 50),
        dict(type="polygonlabels", value=dict(points=[[10, 10], [50, 20], [20, 50]], polygonlabels=[CLASSES[1]])),
        dict(type="relation", from_id="x", to_id="r40-60"),
    ]
    expected = [("green car", *turned_30_degrees(160, 20, 32, 40)), ("red", 10, 20, 40, 60), ("red", 300, 0, 320, 30)]
    found = from_label_studio(sent.detection, tmp_path, dict(result=results))[0].boxes
    assert_boxes(found, [*expected, (CLASSES[1], 32, 20, 160, 100)])


def test_what_cvat_returns_untouched_stays_pending_unless_reviewed(sent, tmp_path):
    def reorder_and_round(content):
        content["annotations"].reverse()
        content["annotations"][0]["bbox"][0] += 0.01
        content["annotations"][-1]["bbox"][0] += 0.5
        del content["images"][1]

    assert [one.state for one in from_coco(sent.detection, tmp_path, reorder_and_round)] == ["labelled"] + [
        "pending"
    ] * 7
    states = [one.state for one in from_coco(sent.detection, tmp_path, reorder_and_round, reviewed=True)]
    assert states == ["labelled", "pending"] + ["labelled"] * 6
    assert {one.state for one in from_cvat(sent.detection, tmp_path)} == {"pending"}
    first, second, *_ = from_cvat(sent.detection, tmp_path, reviewed=True)
    assert_boxes(first.boxes, SUGGESTED)
    assert (second.state, second.boxes) == ("labelled", [])
    cleared = from_cvat(sent.detection, tmp_path, "")[0]
    assert (cleared.state, cleared.boxes) == ("labelled", [])


def test_cvats_shapes_in_both_formats(sent, tmp_path):
    shapes = (
        '<box label="red" xtl="100" ytl="80" xbr="160" ybr="100" rotation="90.00"/>'
        '<mask label="red" left="5" top="6" width="10" height="20" rle="0, 200"/>'
        '<box label="red" xtl="10" ytl="20" xbr="40" ybr="60"><attribute name="difficult">true</attribute></box>'
    )

    def annotate(content):
        common = dict(image_id=1, category_id=1, iscrowd=0)
        content["annotations"] = [
            common | dict(bbox=[100, 80, 60, 20], attributes=dict(occluded=False, rotation=90.0)),
            common | dict(bbox=[5, 6, 10, 20], iscrowd=1, attributes=dict(occluded=False)),
            common | dict(bbox=[10, 20, 30, 40], attributes=dict(occluded=False, difficult=True)),
        ]

    def in_a_project(root):
        root.find("image").set("name", f"train\\{sent.detection.batch.stem(0)}_1.JPG")
        root.find("meta/task").append(fromstring("<updated>2027-01-02 15:27:29.21+01:00</updated>"))

    expected = [("red", 120, 60, 140, 120, False), ("red", 5, 6, 15, 26, False), ("red", 10, 20, 40, 60, True)]
    answer = from_cvat(sent.detection, tmp_path, shapes, in_a_project)[0]
    assert (answer.image, answer.time) == (NAMES[0], "2027-01-02T14:27:29.210000Z")
    assert answer.boxes == from_coco(sent.detection, tmp_path, annotate)[0].boxes == expected
    assert from_cvat(sent.detection, tmp_path, f'{SHAPE}<tag label="{UNKNOWN}"/>')[0].state == "unknown"


def test_classes_come_back_as_whole_images(sent, tmp_path):
    one, whole = sent.classification, [("green", 0, 0, WIDTH, HEIGHT, False)]
    assert from_label_studio(one, tmp_path, dict(result=[choice("green")]))[0].boxes == whole
    assert from_label_studio(one, tmp_path, dict(result=[]))[0].state == "skipped"
    assert from_cvat(one, tmp_path, '<tag label="green"/>')[0].boxes == whole
    assert [answer.state for answer in from_cvat(one, tmp_path, reviewed=True)[:2]] == ["labelled", "skipped"]
    assert {answer.state for answer in from_cvat(one, tmp_path)} == {"pending"}
    with pytest.raises(PpalError, match="has red, green; give it one class"):
        from_cvat(one, tmp_path, '<tag label="red"/><tag label="green"/>')
    with pytest.raises(PpalError, match="no place for the images' classes"):
        read_answers(sent.detection.folder / "cvat-coco.zip", [one.batch])


def twice(root):
    root.append(fromstring(tostring(root.find("image")).replace(b'xtl="10"', b'xtl="15"')))


@pytest.mark.parametrize(
    ("shapes", "change", "cause"),
    [
        (SHAPE, lambda root: root.find("image").set("name", "0001.jpg"), "has labels, but is from none of these"),
        (SHAPE, lambda root: root.find("image").set("width", "200"), "was labelled as 200×200, but is 320×200"),
        (SHAPE, twice, "is there twice, with different labels"),
        (SHAPE, lambda root: root.append(fromstring("<track/>")), "export as CVAT for images"),
        (SHAPE.replace("red", "Red"), None, "is nearly the class 'red'"),
        (SHAPE.replace("40", "10"), None, "none of its boxes has an area"),
        ('<polyline label="red" points="1,2;3,4"/>', None, "polyline gives no box"),
        ('<tag label="red"/>', None, "has the tag 'red' but no box"),
    ],
)
def test_what_could_corrupt_labels_is_refused(sent, tmp_path, shapes, change, cause):
    with pytest.raises(PpalError, match=cause):
        from_cvat(sent.detection, tmp_path, shapes, change or (lambda root: None))


def test_label_studios_lossy_and_foreign_exports_are_refused(sent, tmp_path):
    one = sent.detection
    with pytest.raises(PpalError, match="Label Studio's COCO export"):
        from_coco(one, tmp_path, lambda content: content["info"].update(contributor="Label Studio"))
    with pytest.raises(PpalError, match="JSON-MIN"):
        from_label_studio(one, tmp_path, change=lambda tasks: tasks[0].update(tasks[0].pop("data"), annotator=1))
    with pytest.raises(PpalError, match="was labelled as 200×320"):
        from_label_studio(one, tmp_path, dict(result=[rectangle("red", 1, 2, 3, 4, size=(HEIGHT, WIDTH))]))
    with pytest.raises(PpalError, match="'brushlabels' gives no box"):
        from_label_studio(one, tmp_path, dict(result=[dict(type="brushlabels", value=dict(brushlabels=["red"]))]))
    with pytest.raises(PpalError, match="is from these batches"):
        read_answers(one.folder / "label-studio/tasks.json", [replace(one.batch, name="batch-001-another")])
    with pytest.raises(PpalError, match="as it was sent"):
        read_answers(one.folder, [one.batch])


def test_an_archive_is_read_as_its_folder_is_and_nothing_is_written(sent, tmp_path):
    expected = from_cvat(sent.detection, tmp_path, SHAPE)
    (tmp_path / "notes.json").write_text("{}")
    (tmp_path / "a/b").mkdir(parents=True)
    with ZipFile(tmp_path / "a/b/export.zip", "w") as archive:
        archive.writestr("../annotations.xml", (tmp_path / "annotations.xml").read_bytes())
        archive.writestr("__MACOSX/._annotations.xml", b"\0\5")
    before = set(tmp_path.rglob("*"))
    for path in (tmp_path, tmp_path / "a/b/export.zip"):
        assert read_answers(path, [sent.detection.batch]).answers == expected
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("name", "content", "packing", "cause"),
    [
        ("a.json", b" " * 2**25, ZIP_DEFLATED, "would unpack past the limit"),
        ("a.json", b"[]", ZIP_BZIP2, "unpack the archive first"),
        ("a.json", b"[" * 100_000, ZIP_DEFLATED, "nested too deeply"),
        ("a.json", b'{"ima', ZIP_DEFLATED, "not valid JSON"),
        ("a.xml", b"<a>" * 100_000, ZIP_DEFLATED, "nested past the limit"),
        ("a.xml", b'<!DOCTYPE a [<!ENTITY e "x">]><annotations>&e;</annotations>', ZIP_DEFLATED, "entities"),
        ("a.txt", b"0 0.5 0.5 1 1", ZIP_DEFLATED, "found no export"),
    ],
    ids=["bomb", "bzip2", "deep JSON", "cut JSON", "deep XML", "entity", "YOLO"],
)
def test_limits(sent, tmp_path, name, content, packing, cause):
    with ZipFile(tmp_path / "export.zip", "w", packing) as archive:
        archive.writestr(name, content)
    with pytest.raises(PpalError, match=cause):
        read_answers(tmp_path / "export.zip", [sent.detection.batch])


def relabel(names):
    """Rename labels in a CVAT task, or with None delete one, as the tool does: in its list and on every frame."""

    def change(root):
        for parent in (root.find("meta/task/labels"), *root.iterfind("image")):
            for item in list(parent):
                old = item.findtext("name") or item.get("label")
                if (new := names.get(old, old)) is None:
                    parent.remove(item)
                elif item.tag == "label":
                    item.find("name").text = new
                else:
                    item.set("label", new)

    return change


@pytest.mark.parametrize("task", ["detection", "classification"])
@pytest.mark.parametrize(
    "names", [{"red": "crate"}, dict(zip(CLASSES, CLASSES[::-1], strict=True)), {"red": CLASSES[1], CLASSES[1]: None}]
)
def test_a_label_that_was_renamed_in_cvat_is_refused(sent, tmp_path, task, names):
    with pytest.raises(PpalError, match="'red' seems to have been renamed"):
        from_cvat(getattr(sent, task), tmp_path, change=relabel(names))


def test_boxes_that_are_gone_from_every_frame_are_nobodys_answer(sent, tmp_path):
    def never_uploaded(content):
        content["annotations"] = [dict(image_id=1, category_id=1, bbox=[200, 10, 20, 20])]

    assert {one.state for one in from_cvat(sent.detection, tmp_path, change=relabel({"red": None}))} == {"pending"}
    assert [one.state for one in from_coco(sent.detection, tmp_path, never_uploaded)] == ["labelled"] + ["pending"] * 7
    reviewed = from_cvat(sent.detection, tmp_path, change=relabel({"red": None}), reviewed=True)[0]
    assert (reviewed.state, reviewed.classes, len(reviewed.boxes)) == ("labelled", CLASSES[1:], 1)


def test_a_converted_annotation_is_a_guess_whatever_its_labels_and_outranks_no_person(sent, tmp_path):
    result = json.dumps(tasks_in(sent.detection.folder)[0]["predictions"][0]["result"]).replace('"red"', '"crate"')
    converted = dict(result=json.loads(result), parent_prediction=1, updated_at="2027-02-01T10:00:00Z")
    assert from_label_studio(sent.detection, tmp_path, converted)[0].state == "pending"
    drawn = dict(result=[BOX], updated_at="2027-01-01T10:00:00Z")
    answer = from_label_studio(sent.detection, tmp_path, drawn, converted, reviewed=True)[0]
    assert_boxes(answer.boxes, [("red", 10, 20, 40, 60)])
