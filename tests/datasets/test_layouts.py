"""Finding a layout, pairing images with annotations, and accounting for the rest, across all formats."""

import os
import random
import shutil

import pytest

from ppal import PpalError, datasets
from ppal.datasets import inventory
from ppal.datasets.folders import walk
from tests.datasets.tools import (
    LISTINGS,
    SIDECARS,
    annotate,
    boxes_of,
    coco_content,
    draw,
    expected,
    read_all,
    voc_text,
    write,
)

FORMS = [*SIDECARS, *LISTINGS]
LAYOUTS = [
    ("{}", "{}"),
    ("images/{}", "labels/{}"),
    ("{}/images", "{}/annotations"),
    ("Photos/{}", "my boxes/{}"),
    ("export/v2/{}/img", "export/v2/{}/ann"),
]


@pytest.mark.parametrize(("images", "labels"), LAYOUTS)
@pytest.mark.parametrize("form", FORMS)
def test_splits_are_told_and_like_named_images_keep_their_own_boxes(tmp_path, form, images, labels):
    for split, ids in (("Train", [0, 1, 2]), ("validation", [5, 6])):
        annotate(form, tmp_path / images.format(split), tmp_path / labels.format(split), ids, "{at}.png")
    data = datasets.load(tmp_path)
    assert (boxes_of(data.train), boxes_of(data.val), data.problems) == (expected([0, 1, 2]), expected([5, 6]), [])


@pytest.mark.parametrize("seed", range(30))
def test_every_image_has_its_own_boxes_or_is_named(tmp_path, seed):
    """Folders of any format, with like-named images, from which some files have been deleted."""
    rng = random.Random(seed)
    images, labels = rng.choice(LAYOUTS)
    forms, paths = rng.sample(FORMS, 2), {}
    for at, site in enumerate(["north", "south", "west"]):
        ids = range(3 * at, 3 * at + 3)
        annotate(rng.choice(forms), tmp_path / images.format(site), tmp_path / labels.format(site), ids, "{at}.png")
        paths |= {i: tmp_path / images.format(site) / f"{i % 3}.png" for i in ids}
    assert read_all(tmp_path)[0] == expected(range(9))

    draw(tmp_path / "later", [20])
    gone = paths.pop(rng.randrange(9))
    gone.unlink()
    whole, problems = datasets.load_all(tmp_path)
    present = whole.take(whole.images.digests.nonzero()[0])
    assert boxes_of(present) == expected(paths) and len(present) == 8
    said = "\n".join(map(str, problems))
    assert "later/20.png" in said and (f"{gone.name} is missing" in said or f"{gone.stem}.txt" in said)


@pytest.mark.parametrize("form", FORMS)
def test_strays_are_named(tmp_path, form):
    annotate(form, tmp_path / "images", tmp_path / "labels", range(3))
    write(tmp_path / "old/via.json", {"a": {"regions": []}})
    write(tmp_path / "README.txt", "Version 2")
    write(tmp_path / "images/film.gif", "GIF89a")
    draw(tmp_path / "unsorted", [7, 8])
    found, notes = read_all(tmp_path)
    assert found == expected(range(3)) and "README" not in notes
    assert all(name in notes for name in ("via.json", "film.gif", "unsorted", "7.png, 8.png"))


@pytest.mark.parametrize("form", FORMS)
def test_a_backup_is_named_and_not_read(tmp_path, form):
    annotate(form, tmp_path / "set/images", tmp_path / "set/labels", range(3))
    shutil.copytree(tmp_path / "set", tmp_path / "copy")
    (tmp_path / "copy").rename(tmp_path / "set/backup")
    whole, problems = datasets.load_all(tmp_path / "set")
    assert len(whole) == 3 and "backup" in "".join(map(str, problems))


@pytest.mark.parametrize("form", FORMS)
def test_an_ambiguous_image_is_refused_by_name(tmp_path, form):
    annotate(form, tmp_path / "day", tmp_path / "labels", [1], "a.png")
    draw(tmp_path / "night", [2], "a.png")
    with pytest.raises(PpalError, match=r"could be any of day/a\.png, night/a\.png"):
        datasets.load(tmp_path).require_usable()


def test_two_versions_of_one_file_are_refused_by_name(tmp_path):
    annotate("coco", tmp_path, tmp_path, range(3))
    shutil.copy(tmp_path / "annotations.json", tmp_path / "fixed.json")
    with pytest.raises(PpalError, match=r"both .*annotations\.json and .*fixed\.json label 0\.png"):
        datasets.load(tmp_path)


def test_a_file_of_everything_gives_way_to_the_splits(tmp_path):
    draw(tmp_path, range(6))
    for name, ids in (("all", range(6)), ("parts_val", [4, 5])):
        write(tmp_path / f"{name}.json", coco_content({i: f"{i}.png" for i in ids}))
    for _ in range(2):
        data = datasets.load(tmp_path)
        assert (boxes_of(data.train), boxes_of(data.val)) == (expected(range(4)), expected([4, 5]))
        write(tmp_path / "parts_train.json", coco_content({i: f"{i}.png" for i in range(4)}))
    assert "all.json: not read" in str(data.problems[0])


def test_a_models_output_is_not_added_to_the_labels(tmp_path):
    annotate("coco", tmp_path / "images", tmp_path, range(3))
    draw(tmp_path / "new", [4])
    guesses = coco_content({4: "4.png"})
    guesses["annotations"][0]["score"] = 0.4
    write(tmp_path / "ai.json", guesses)
    found, notes = read_all(tmp_path)
    assert found == expected(range(3)) and "have scores" in notes


def test_images_saved_in_another_of_labelimgs_modes_are_not_empty(tmp_path):
    annotate("yolo", tmp_path, tmp_path, range(3))
    annotate("voc", tmp_path, tmp_path, [3])
    assert read_all(tmp_path)[0] == expected(range(4))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("day/0.txt", "Car 0.00 0 -1.58 587.01 173.33 614.12 200.12"),
        ("day/0.png.json", '{"objects": [{"geometryType": "rectangle", "points": {}}]}'),
        ("via.csv", "filename,file_size,region_shape_attributes\n0.png,1,{}"),
        ("list.txt", "day/0.png 1,2,30,40,0"),
        ("boxes.jsonl", '{"file": "0.png", "bbox": [1, 2, 3, 4]}'),
    ],
)
def test_folders_with_boxes_of_an_unknown_format_are_not_classes(tmp_path, name, text):
    draw(tmp_path / "day", [0, 1])
    draw(tmp_path / "night", [2, 3])
    write(tmp_path / "day/1.txt", "A caption")
    write(tmp_path / "log.txt", "epoch 1 0.5 0.4 0.3 0.2")
    assert datasets.summarise(tmp_path).classes == {"day": 2, "night": 2}
    write(tmp_path / name, text)
    with pytest.raises(PpalError, match=name):
        datasets.load(tmp_path)


def test_no_class_folder_is_dropped_without_a_word(tmp_path):
    for at, folder in enumerate(["train/__background__", "train/cat", "val/cat", "more/cat", "."]):
        draw(tmp_path / folder, [at])
    write(tmp_path / "train/dog/1.dcm", "")
    summary = datasets.summarise(tmp_path)
    assert summary.classes == {"__background__": 1, "cat": 2}
    assert sorted(os.path.relpath(problem.file, tmp_path) for problem in summary.problems) == [
        "4.png",
        "more/cat/3.png",
        "train/dog/1.dcm",
    ]


def test_a_folder_that_merely_has_a_splits_word_is_no_split(tmp_path):
    for folder, ids in (("beaker", range(5)), ("test_tube", range(5, 10))):
        annotate("voc", tmp_path / folder, tmp_path / folder, ids)
    assert len(datasets.load(tmp_path).val) == 2


def test_voc_lists_may_name_folders_and_withheld_images(tmp_path):
    for site, ids in (("north", [0, 1]), ("south", [2, 3])):
        annotate("voc", tmp_path / "JPEGImages" / site, tmp_path / "Annotations" / site, ids, "{at}.png")
    for name, lines in dict(Train="north/0\nnorth/1\nsouth/0", Validation="south/1", Test="x", cat_train="0 1").items():
        write(tmp_path / f"ImageSets/Main/{name}.txt", lines)
    data = datasets.load(tmp_path)
    assert (boxes_of(data.train), boxes_of(data.val)) == (expected(range(3)), expected([3]))
    assert [problem.message for problem in data.problems] == ["1 test images (x) have no annotation file; left out"]
    write(tmp_path / "ImageSets/Main/Validation.txt", "1")
    with pytest.raises(PpalError, match="could be any of north/1, south/1"):
        datasets.load(tmp_path)


def test_a_mask_does_not_stand_in_for_a_missing_photo(tmp_path):
    annotate("voc", tmp_path / "JPEGImages", tmp_path / "Annotations", [0, 1], "{}.jpg")
    draw(tmp_path / "SegmentationClass", [8, 9], "{at}.png")
    assert read_all(tmp_path)[0] == expected([0, 1])
    (tmp_path / "JPEGImages/1.jpg").unlink()
    with pytest.raises(PpalError, match=r"1\.jpg is missing"):
        datasets.load(tmp_path).require_usable()


@pytest.mark.parametrize("form", ["voc", "labelme"])
def test_an_emptied_annotation_file_is_a_fault(tmp_path, form):
    annotate(form, tmp_path, tmp_path, range(3))
    write(tmp_path / f"1{SIDECARS[form][0]}", "")
    with pytest.raises(PpalError, match=r"1\.\w+: not valid"):
        datasets.load(tmp_path).require_usable()


def test_the_annotations_folder_alone_finds_its_images(tmp_path):
    annotate("voc", tmp_path / "images/val", tmp_path / "annotations/val", [0, 1], "{at}.png")
    draw(tmp_path / "images/train", [2, 3], "{at}.png")
    write(tmp_path / "annotations/val/0.xml", voc_text(0, "C:\\stale\\name.png"))
    assert read_all(tmp_path / "annotations/val") == (expected([0, 1]), "")


def test_a_named_file_does_not_have_its_whole_folder_walked(tmp_path, monkeypatch):
    annotate("coco", tmp_path / "images", tmp_path, range(3))
    annotate("yolo", tmp_path / "train/images", tmp_path / "train/labels", range(3))
    write(tmp_path / "data.yaml", "train: train/images\nnames: [cat, dog]")
    (tmp_path / "vast").mkdir()
    entered, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: entered.append(str(folder)) or scandir(folder))
    for name in ("annotations.json", "data.yaml"):
        assert read_all(tmp_path / name) == (expected(range(3)), "")
    assert str(tmp_path / "vast") not in entered


def test_images_are_sought_around_a_named_file_only_up_to_a_limit(tmp_path, monkeypatch):
    annotate("coco", tmp_path / "my photos", tmp_path, range(3))
    assert read_all(tmp_path / "annotations.json")[0] == expected(range(3))
    monkeypatch.setattr(inventory, "MAX_NEARBY_FILES", 3)
    with pytest.raises(PpalError, match="is missing"):
        datasets.load(tmp_path / "annotations.json").require_usable()


def test_no_walk_leads_to_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe.png")
    (tmp_path / "link.png").symlink_to(tmp_path / "pipe.png")
    (tmp_path / "dangling.png").symlink_to(tmp_path / "gone")
    assert list(walk(str(tmp_path), (".png",), True, {})) == ["dangling.png"]


def test_yolo_backgrounds_take_no_labels_from_a_models_output_or_the_files_they_were_converted_from(tmp_path):
    annotate("voc", tmp_path / "images", tmp_path / "Annotations", range(4))
    annotate("yolo", tmp_path / "images", tmp_path / "labels", range(4))
    write(tmp_path / "data.yaml", "train: images\rnames: [cat, dog]\r")
    (tmp_path / "runs/predict/labels").mkdir(parents=True)
    (tmp_path / "labels/3.txt").rename(tmp_path / "runs/predict/labels/3.txt")
    found, notes = read_all(tmp_path)
    assert found == expected(range(3)) | {3: []} and "runs/predict/labels/3.txt: not read" in notes


def test_a_split_whose_export_failed_is_named(tmp_path):
    annotate("coco", tmp_path / "val", tmp_path / "val", range(3))
    write(tmp_path / "train/annotations.json", "")
    assert "train/annotations.json: not read (other file): it is empty" in read_all(tmp_path)[1]


def test_tables_within_folders_win_over_them_unless_they_say_the_same(tmp_path):
    for at, folder in enumerate(("day", "night")):
        draw(tmp_path / folder, [at])
        write(tmp_path / folder / "labels.csv", f"file,label\n{at}.png,{folder}")
    assert datasets.load_all(tmp_path)[0].images.names == ["day/0.png", "night/1.png"]
    for at, folder in enumerate(("day", "night")):
        write(tmp_path / folder / "labels.csv", f"file,label\n{at}.png,class {at}")
    assert datasets.summarise(tmp_path).classes == {"class 0": 1, "class 1": 1}
