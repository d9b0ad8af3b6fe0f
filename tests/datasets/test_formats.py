"""The forms that each format takes in real tools."""

import numpy as np
import pytest
from PIL import Image

from ppal import PpalError, datasets
from ppal.datasets.box_checks import repeats
from tests.datasets.tools import (
    annotate,
    boxes_of,
    coco_content,
    create_ml_content,
    draw,
    expected,
    label_studio_content,
    labelme_content,
    read_all,
    truth,
    write,
    yolo_text,
)

NAMES = {i: f"{i}.png" for i in range(4)}
LABEL_STUDIO = dict(info=dict(contributor="Label Studio"))


def refused(path, cause):
    with pytest.raises(PpalError, match=cause):
        datasets.load(path).require_usable()


def yolo_set(root, yaml="names: [cat, dog]", **options):
    draw(root / "images", range(4))
    for i in range(4):
        write(root / f"labels/{i}.txt", yolo_text(i, **options))
    write(root / "data.yaml", yaml)


def test_labelme_shapes(tmp_path):
    shapes = [
        dict(label="circle", shape_type="circle", points=[[20, 20], [23, 24]]),
        dict(label="pieces", points=[[1, 2], [9, 2], [5, 7]], group_id=0),
        dict(label="corners", shape_type="rectangle", points=[[5, 5], [9, 5], [9, 8], [5, 8]], group_id=0),
        dict(label="pieces", shape_type="polygon", points=[[30, 9], [40, 9], [35, 30]], group_id=0),
        dict(label="nose", shape_type="point", points=[[3, 3]]),
        dict(label="__ignore__", shape_type="rectangle", points=[[3, 3], [9, 9]]),
    ]
    draw(tmp_path / "photos", [0])
    write(tmp_path / "out/0.json", labelme_content(0, "..\\photos\\0.png") | dict(shapes=shapes))
    found, notes = read_all(tmp_path / "out")
    assert found[0] == [("circle", [15, 15, 25, 25]), ("pieces", [1, 2, 40, 30]), ("corners", [5, 5, 9, 8])]
    assert "1 point shapes" in notes and "1 __ignore__ shapes" in notes
    refused(tmp_path / "out/0.json", "describes one image; name the folder")


def test_labelme_flags_are_classes(tmp_path):
    draw(tmp_path, range(3))
    for i in range(3):
        write(tmp_path / f"{i}.json", labelme_content(i, "") | dict(shapes=[], flags=dict(odd=i == 1, even=i != 1)))
    summary = datasets.summarise(tmp_path)
    assert (summary.task, summary.classes) == ("classification", dict(even=2, odd=1))


def test_create_ml_with_apples_keys_and_in_fractions(tmp_path):
    draw(tmp_path, range(4))
    content = [dict(imagefilename=one["image"], annotation=one["annotations"]) for one in create_ml_content(NAMES)]
    for box in (box["coordinates"] for one in content for box in one["annotation"]):
        box.update(x=box["x"] / 80, y=box["y"] / 40, width=box["width"] / 80, height=box["height"] / 40)
    write(tmp_path / "boxes.json", content)
    assert read_all(tmp_path / "boxes.json") == (expected(range(4)), "")


@pytest.mark.parametrize(
    "text",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\n0.png,80,40,cat,4,8,24,20\n2.png,80,40,,,,,",
        "0.png,4,8,24,20,cat\n2.png,,,,,",
        "My boxes\n\nImage;Label;X1;Y1;X2;Y2\n0.png;cat;4,0;8;24,00;20\n2.png",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\n"
        "cat,4,8,20,12,0.png,80,40\n,,,,,2.png,80,40",
        "image,label,x,y,width,height\n0.png,cat,4,8,20,12\n2.png",
        "image_id,class_id,class_name,x_center,y_center,w,h\n0,7,cat,0.175,0.35,0.25,0.3\n2",
        "ImageID,LabelName,XMin,XMax,YMin,YMax\n0,cat,0.05,0.3,0.2,0.5\n2",
    ],
)
def test_box_tables(tmp_path, text):
    draw(tmp_path / "images", [0, 2])
    write(tmp_path / "boxes.csv", text)
    assert read_all(tmp_path) == ({0: truth(0), 2: []}, "")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,species,xmin,ymin,xmax,ymax\n0.png,cat,4,8,24,20", "which of species is the class"),
        ('file,class,bbox\n0.png,cat,"[4, 8, 24, 20]"', "cannot tell their corners"),
        ("file,class,xmin,ymin,xmax,ymax\n0.png,cat,4,8,,20", "line 2: xmax is missing"),
        ("file;class;xmin;ymin;xmax;ymax\n0.png;cat;4;8;1,240;20", "thousands or decimals"),
        ("file,class,x,y,w,h\n0.png,cat,0.5,0.5,0.2,0.2", "fractions"),
    ],
)
def test_doubtful_box_tables_are_refused(tmp_path, text, cause):
    draw(tmp_path, [0])
    write(tmp_path / "boxes.csv", text)
    refused(tmp_path, cause)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x, y, w, h: [x / 80, y / 40, w / 80, h / 40], "look like fractions"),
        (lambda x, y, w, h: [x, y, x + w, y + h], r"looks like \[x1, y1, x2, y2\]"),
    ],
)
def test_coco_boxes_in_another_convention_are_refused(tmp_path, change, cause):
    draw(tmp_path, range(8))
    content = coco_content({i: f"{i}.png" for i in range(8)})
    for item in content["annotations"]:
        item["bbox"] = change(*item["bbox"])
    write(tmp_path / "instances.json", content)
    refused(tmp_path, cause)


def test_coco_outlines_alone_and_cvats_brush_give_ordinary_boxes(tmp_path):
    draw(tmp_path, [1])
    content = coco_content({1: "1.png"})
    content["annotations"][0].update(bbox=[], segmentation=[[5, 8, 25, 8, 9, 12], [7, 20, 8, 20, 8, 19]])
    content["annotations"][1].update(iscrowd=1, attributes=dict(occluded=False))
    write(tmp_path / "instances.json", content)
    whole, _ = datasets.load_all(tmp_path)
    assert boxes_of(whole) == expected([1]) and not whole.ignored.any()


def test_label_studios_coco_and_yolo_exports_give_no_empty_images(tmp_path):
    draw(tmp_path / "coco/images", range(4))
    content = coco_content(NAMES) | LABEL_STUDIO | dict(annotations=coco_content({0: "", 3: ""})["annotations"])
    write(tmp_path / "coco/result.json", content)
    annotate("yolo", tmp_path / "yolo/images", tmp_path / "yolo/labels", range(4))
    write(tmp_path / "yolo/notes.json", LABEL_STUDIO | dict(categories=[]))
    for i in (1, 2):
        write(tmp_path / f"yolo/labels/{i}.txt", "")
    for export in ("coco", "yolo"):
        found, notes = read_all(tmp_path / export)
        assert found == expected([0, 3]) and "1.png, 2.png) have no box, and may be pending" in notes
        assert "\n" not in notes


@pytest.mark.parametrize("info", [LABEL_STUDIO, {}])
def test_a_turned_photo_may_be_stated_as_it_is_stored(tmp_path, info):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (40, 80)).save(tmp_path / "1.jpg", exif=exif)
    content = coco_content({1: "1.jpg"}) | info
    content["images"][0].update(width=40, height=80)
    if info:  # it scales a polygon's percentages by the stored size
        content["annotations"][0].update(bbox=[2.5, 16, 10, 24], segmentation=[[2.5, 16, 12.5, 16, 12.5, 40]])
    write(tmp_path / "result.json", content)
    assert read_all(tmp_path)[0] == {0: truth(1)}


def test_predictions_that_nobody_opened_are_no_labels(tmp_path):
    draw(tmp_path, range(4))
    tasks = label_studio_content(NAMES)
    tasks[1]["annotations"][0].update(parent_prediction=7)
    tasks[2]["annotations"][0].update(parent_prediction=8, lead_time=2.5)
    write(tmp_path / "export.json", tasks)
    found, notes = read_all(tmp_path / "export.json")
    assert found == expected([0, 2, 3]) and "nobody opened; left out: task 2" in notes


@pytest.mark.parametrize(
    "yaml",
    [
        "names: [cat, dog]",
        "names: {0: cat, 1: dog, 7: ant}\nnc: 8\ndefault: images\npath: .",
        "names: [cat, dog]\nTraining: images\nvalidation: empty",
        "names: [cat, dog]\ntrain: ../images\nval: ../valid/images\nroboflow: {version: 1}",
    ],
)
def test_yolo_data_files(tmp_path, yaml):
    yolo_set(tmp_path, yaml)
    (tmp_path / "empty").mkdir()
    assert read_all(tmp_path)[0] == read_all(tmp_path / "data.yaml")[0] == expected(range(4))


def test_yolo_classes_without_names_go_by_their_numbers(tmp_path):
    yolo_set(tmp_path, "nc: 2\ntrain: images")
    assert datasets.summarise(tmp_path).classes == {"0": 4, "1": 2}
    (tmp_path / "data.yaml").unlink()
    assert datasets.summarise(tmp_path).classes == {"0": 4, "1": 2}


def test_yolo_backgrounds_and_keys_that_are_no_split(tmp_path):
    yolo_set(tmp_path, "names: [cat, dog]\ntrain: [images, backgrounds]\nextra: more")
    draw(tmp_path / "backgrounds", [8])
    draw(tmp_path / "more", [9])
    found, notes = read_all(tmp_path / "data.yaml")
    assert found == expected(range(4)) | {8: []} and "'extra' is not train, val or test" in notes


def test_each_folders_own_class_list_counts_unless_one_above_disagrees(tmp_path):
    for folder, order, i in (("monday", ("cat", "dog"), 1), ("tuesday", ("dog", "cat"), 3)):
        draw(tmp_path / folder, [i])
        write(tmp_path / f"{folder}/{i}.txt", yolo_text(i, order))
        write(tmp_path / folder / "classes.txt", "\n".join(order))
    assert read_all(tmp_path) == (expected([1, 3]), "")
    write(tmp_path / "classes.txt", "cat\ndog")
    refused(tmp_path, r"tuesday/classes\.txt number the classes differently")


@pytest.mark.parametrize("tail", [" 0.87", " 14", " 0.87 3"])
def test_a_confidence_or_a_tracks_id_leaves_the_box_as_it_is(tmp_path, tail):
    yolo_set(tmp_path, tail=tail)
    found, notes = read_all(tmp_path)
    assert found == expected(range(4)) and "6 rows end in a confidence" in notes


def test_triangles_are_told_from_tracks_or_refused(tmp_path):
    yolo_set(tmp_path)
    write(tmp_path / "labels/0.txt", "0 0.25 0.5 0.5 0.5 0.4 1")
    assert read_all(tmp_path)[0][0] == [("cat", [20, 20, 40, 40])]
    yolo_set(tmp_path, tail=" 0.9 1")
    refused(tmp_path, "may be a triangle, or a box with a confidence")


def test_one_label_file_cannot_serve_two_images(tmp_path):
    yolo_set(tmp_path)
    draw(tmp_path / "images", [9], "0.jpg")
    refused(tmp_path, r"0\.txt: its image could be any of 0\.jpg, 0\.png")


def test_repeated_boxes_count_once(tmp_path):
    yolo_set(tmp_path)
    write(tmp_path / "labels/1.txt", yolo_text(1) * 3)
    found, notes = read_all(tmp_path)
    assert found == expected(range(4)) and "4 boxes are exact repeats of others, in 1.png" in notes
    rows = np.random.default_rng(0).integers(3, size=(300, 5)).tolist()
    assert repeats(np.array(rows, float)).tolist() == [row in rows[:at] for at, row in enumerate(rows)]


def test_a_lack_of_boxes_and_deep_images_are_noted(tmp_path):
    yolo_set(tmp_path)
    for i in range(4):
        write(tmp_path / f"labels/{i}.txt", "")
    Image.fromarray(np.arange(3200, dtype=np.uint16).reshape(40, 80)).save(tmp_path / "images/0.png")
    notes = read_all(tmp_path)[1]
    assert "holds no box" in notes and "1 images have more than 8 bits" in notes


def test_a_task_whose_annotators_disagree_is_left_out(tmp_path):
    draw(tmp_path, range(4))
    tasks = label_studio_content(NAMES)
    for task in tasks:
        task["annotations"][0].update(completed_by=1, updated_at="2026-01-02")
    rivals = {0: label_studio_content({2: ""})[0]["annotations"][0]["result"], 1: [], 3: []}
    for i, result in rivals.items():
        tasks[i]["annotations"].append(dict(result=result, completed_by=2, updated_at="2026-01-01"))
    tasks[3]["annotations"][0]["ground_truth"] = True
    write(tmp_path / "export.json", tasks)
    found, notes = read_all(tmp_path)
    assert found == expected([0, 2, 3]) and "disagree" in notes and notes.endswith("left out: 1.png")


def test_one_split_of_a_yolo_set_takes_its_names_from_above(tmp_path):
    yolo_set(tmp_path / "valid")
    (tmp_path / "valid/data.yaml").rename(tmp_path / "data.yaml")
    assert read_all(tmp_path / "valid") == (expected(range(4)), "")
