"""Changing classes, reviews, the labels' history, and labels in other formats."""

import json
import random
import shutil

import pytest
from mmengine.config import Config

import ppal
from ppal import datasets
from ppal.project import Project
from ppal.project.fingerprints import label_prints
from ppal.project.renames import ClassNames
from tests.project.annotator import dump, picks_of, succeeds
from tests.project.scenes import (
    SIZE,
    annotation,
    counts,
    cvat_export,
    exported,
    frames_of,
    on_their_squares,
    pick,
    picture,
    save,
    square_in,
    start,
    studio_export,
    write_labelled,
)
from tests.support import ppal_cli

LATER = "2027-01-02T10:00:00Z"


@pytest.fixture
def work(tmp_path):
    for seed in range(4):
        save(picture(seed), tmp_path / f"images/{seed}.png")
    return start(tmp_path, "--classes", "square,other", "--holdout", 0.3)


@pytest.fixture
def project(work):
    return ppal.Project(work)


def send(project, batch, label="square", user=1, time="2027-01-01T10:00:00Z"):
    file = project.folder.parent / "a.json"
    studio_export(batch, file, lambda image: [annotation(image, label, time, completed_by=user)])
    return project.import_answers(file).tally


def names_in(project):
    return {name for image in project.labels().values() for name in image["label"]["classes"]}


def yolo_labels(folder, files, names="square\nother\n"):
    folder.mkdir(exist_ok=True)
    (folder / "classes.txt").write_text(names)
    for file in files:
        x, y, width, height = square_in(file)
        row = (x + width / 2) / SIZE[0], (y + height / 2) / SIZE[1], width / SIZE[0], height / SIZE[1]
        (folder / f"{file.stem}.txt").write_text("0 " + " ".join(f"{value:.4f}" for value in row))
    return folder


def test_a_typo_is_merged_and_answers_under_former_names_still_arrive(work, project, tmp_path):
    batch, ledger = pick(work), Project.open(work).ledger
    send(project, batch, "sqare")
    prints = label_prints(ledger.standings())
    succeeds("project", "classes", work, "--rename", "sqare=square", "--drop", "other")
    assert project.classes(rename={"square": "tile"}) == ["tile"] and names_in(project) == {"tile"}
    assert ledger.current_names(["square", "other", "sqare"]) == ["tile", None, "tile"]
    assert all(value != prints[key] for key, value in label_prints(ledger.standings()).items())
    for label in ("sqare", "square", "tile"):
        assert send(project, batch, label) == dict(unchanged=4)
    assert send(project, batch, "other", time=LATER) == dict(corrected=4) and counts(work) == dict(empty=4)
    for _ in range(3):
        project.undo()
    assert project.classes() == ["square", "other", "sqare"] and label_prints(ledger.standings()) == prints
    assert ledger.current_names(["square", "other"]) == ["square", "other"]


@pytest.mark.parametrize("seed", range(20))
def test_former_names_follow_any_chain_of_changes_and_its_undoing(seed):
    rng, names = random.Random(seed), ClassNames(list("abcd"), {})
    truth = {name: name for name in "abcd"}
    for _ in range(12):
        old, new = rng.choice(names.classes), rng.choice([*"abcdefg", None])
        try:
            after = names.changing({old: new})
        except ppal.PpalError:
            continue
        assert after.restoring(names, {old: new}, in_use=False) == names
        truth, names = {first: new if now == old else now for first, now in truth.items()}, after
        assert {first: names.renamed.get(first, first) for first in truth} == truth
        assert sorted(names.classes) == sorted(set(truth.values()) - {None})


def test_a_label_renamed_in_cvat_imports_once_the_project_follows(work, project, tmp_path):
    batch = pick(work)
    file = cvat_export(batch, tmp_path / "a.xml", picks_of(batch)[:3])
    file.write_text(file.read_text().replace("square", "tile"))
    assert "--rename square=tile" in ppal_cli("project", "import", work, file).err
    project.classes({"square": "tile"})
    assert project.import_answers(file).tally == dict(labelled=3, pending=1) and names_in(project) == {"tile"}


def test_a_review_corrects_anyones_label_and_what_returns_untouched_changes_nothing(work, project):
    send(project, batch := pick(work))
    before = project.labels()
    review = project.review(["0.png", "1.png"], class_name="square", batch="batch-001")
    assert [boxes[0][1][:2] for boxes in review.batch.suggested] == [
        square_in(f)[:2] for f in review.batch.images.paths
    ]
    assert project.status()["batches"]["batch-002"] == {"in review": 2}
    for reviewed in (False, True):
        assert project.import_answers(review.folder / "cvat-xml.zip", reviewed=reviewed).tally == dict(unchanged=2)
    assert send(project, review.folder, user=2) == dict(unchanged=2) and project.labels() == before
    assert send(project, review.folder, "other", user=2) == dict(corrected=2)
    assert send(project, batch) == dict(unchanged=4) and send(project, review.folder, "other", 2) == dict(unchanged=2)
    after = project.labels()
    assert [one["held_out"] for one in after.values()] == [one["held_out"] for one in before.values()]
    told = [after["0.png"]["label"][fact] for fact in ("by", "origin", "classes")]
    assert told == ["Label Studio user 2 review 2", "drawn", {"other": 1}] and len(after["0.png"]["history"]) == 2
    assert send(project, project.review(class_name="other").folder, None, 3) == dict(corrected=2)
    assert send(project, review.folder, "square", 2, LATER) == dict(outdated=2)
    assert "user 3 review 3" in succeeds("project", "labels", work, "0.png")


def test_a_review_settles_a_dispute_in_an_export_that_holds_all_tasks(work, project, tmp_path):
    batch = pick(work)
    both = studio_export(
        batch,
        tmp_path / "b.json",
        lambda f: [annotation(f, completed_by=1), annotation(f, None, LATER, completed_by=2)],
    )
    project.import_answers(both)
    succeeds("project", "review", work, "--disputed")
    own = studio_export(work / "batches/batch-002", tmp_path / "c.json", lambda f: [annotation(f, completed_by=2)])
    both.write_text(json.dumps(json.loads(own.read_text()) + json.loads(both.read_text())))
    assert project.import_answers(both).tally == dict(settled=4)
    assert project.import_answers(both).tally == dict(unchanged=4)
    assert on_their_squares(exported(work, tmp_path / "out")) == 4


@pytest.mark.parametrize("form", ["folder", "zip", "with images"])
def test_a_batch_comes_back_as_yolo_while_a_training_holds_the_project(work, project, form, tmp_path):
    images = pick(work) / "label-studio/images"
    given = yolo_labels(tmp_path / "back", sorted(images.iterdir())[:3])
    if form == "with images":
        shutil.copytree(images, given, dirs_exist_ok=True)
    given = shutil.make_archive(given, "zip", given) if form == "zip" else given
    before = dump(work)
    assert "3 labelled, 1 pending" in succeeds("project", "import", work, given, "--dry-run") and dump(work) == before
    with Project.open(work).lock():
        assert project.import_answers(given).tally == dict(labelled=3, pending=1)
    assert on_their_squares(exported(work, tmp_path / "out")) == 3


def test_labels_come_with_no_batch_for_the_pool_and_for_images_elsewhere(work, project, tmp_path):
    assert project.import_answers(yolo_labels(tmp_path / "own", [tmp_path / "images/0.png"])).tally == dict(labelled=1)
    files = [save(picture(seed), tmp_path / f"old/x{seed}.png") for seed in (1, 8, 9)]
    with pytest.raises(ppal.PpalError, match="nearly the class"):
        project.import_answers(write_labelled(tmp_path / "old", files, ["Square"]))
    assert project.import_answers(write_labelled(tmp_path / "old", files)).tally == dict(labelled=3)
    assert (
        counts(work) == dict(labelled=4, pool=2)
        and project.labels("1.png")["1.png"]["label"]["origin"] == "labelled data"
    )
    assert on_their_squares(exported(work, tmp_path / "out")) == 4
    project.undo()
    assert counts(work) == dict(labelled=1, pool=3)


def test_each_format_holds_the_same_boxes_and_a_config_that_finds_them(work, project, tmp_path):
    send(project, pick(work))
    project.train()
    for name in ("coco", "yolo", "voc"):
        succeeds("project", "export", work, out := tmp_path / name, "--format", name)
        labels, problems = datasets.load_all(out)
        assert not problems and len(labels) == 4 and {labels.classes[at] for at in labels.labels} == {"square"}
        for file, (x1, y1, x2, y2) in zip(labels.images.paths, labels.boxes.round(2).tolist(), strict=True):
            assert [x1, y1, x2 - x1, y2 - y1] == square_in(file)
        config = Config.fromfile(out / "config.py")
        for data, size in ((config.train_dataloader.dataset, 3), (config.val_dataloader.dataset, 1)):
            images = json.loads((out / data.ann_file).read_text())["images"]
            assert [(out / data.data_prefix.img / one["file_name"]).is_file() for one in images] == [True] * size
        assert project.import_answers(out).tally == dict(unchanged=4)
    first = json.loads((tmp_path / "coco/annotations/instances_val.json").read_text())["images"][0]["labelled"]
    assert first == dict(by="Label Studio user 1", time="2027-01-01T10:00:00.000000Z", origin="drawn")


def pre_annotated(project, form, folder):
    """A review's boxes as a tool exports them untouched and with no images, but for the first image's new class."""
    batch = project.review().batch
    files = {}
    for row, ((_, (x1, y1, x2, y2), _),) in enumerate(batch.suggested):
        stem, label = batch.stem(row), int(row == 0)
        line = f"{label} {(x1 + x2) / 256:.5f} {(y1 + y2) / 192:.5f} {(x2 - x1) / 128:.5f} {(y2 - y1) / 96:.5f}"
        corners = f"<xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax>"
        item = f"<object><name>{batch.classes[label]}</name><bndbox>{corners}</bndbox></object>"
        files |= {
            "voc": {f"Annotations/{stem}.xml": f"<annotation><filename>{stem}.png</filename>{item}</annotation>"},
            "darknet": {f"obj_train_data/{stem}.txt": line, "obj.names": "square\nother\n"},
            "ultralytics": {f"labels/train/{stem}.txt": line, "data.yaml": "names: [square, other]\ntrain: train.txt"},
        }[form]
    if form == "ultralytics":
        files["train.txt"] = "".join(f"data/images/train/{batch.stem(row)}.png\n" for row in range(4))
    if form == "voc":
        files["ImageSets/Main/default.txt"] = "".join(f"{batch.stem(row)}\n" for row in range(4))
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return shutil.make_archive(folder, "zip", folder)


@pytest.mark.parametrize("form", ["voc", "darknet", "ultralytics"])
def test_a_formats_rounding_is_no_correction(work, project, form, tmp_path):
    send(project, pick(work))
    assert project.import_answers(pre_annotated(project, form, tmp_path / "back")).tally == dict(
        corrected=1, unchanged=3
    )


def test_a_coco_file_that_lies_apart_from_the_pools_images_finds_them_by_name(work, project, tmp_path):
    file = write_labelled(tmp_path / "images", [tmp_path / "images/2.png"])
    (tmp_path / "far/away").mkdir(parents=True)
    assert project.import_answers(file.rename(tmp_path / "far/away/labels.json")).tally == dict(labelled=1)
    assert list(project.labels()) == ["2.png"] and on_their_squares(exported(work, tmp_path / "out")) == 1


def test_another_projects_batch_is_refused_even_with_its_images(work, project, tmp_path):
    file = save(picture(7), tmp_path / "back/batch-001-0123abcd-0001.png")
    with pytest.raises(ppal.PpalError, match="another project"):
        project.import_answers(yolo_labels(file.parent, [file]))


def test_class_folders_are_imported_reviewed_and_dropped(tmp_path):
    for seed in range(4):
        save(picture(seed), tmp_path / f"sorted/{'ab'[seed % 2]}/{seed}.png")
    save(picture(0), tmp_path / "images/0.png")
    project = ppal.Project.create(
        tmp_path / "work", tmp_path / "images", ["a", "b"], config="ppal::quick/demo-classifier.py"
    )
    assert project.import_answers(tmp_path / "sorted").tally == dict(labelled=4)
    review = project.review(class_name="b")
    assert project.classes(drop="b") == ["a"] and counts(project.folder) == dict(labelled=2, unknown=2)
    project.import_answers(review.folder / "cvat-xml.zip", reviewed=True)
    assert counts(project.folder) == dict(labelled=2, unknown=2)


def test_push_sends_a_review_until_it_is_answered(work, project, monkeypatch):
    monkeypatch.setattr("ppal.labeling.server.push", lambda *_: 1)
    send(project, pick(work))
    review = project.review()
    assert project.push("http://localhost:8080", token="t")[1] == ["batch-002"]
    send(project, review.folder)
    with pytest.raises(ppal.PpalError, match="no batch is waiting"):
        project.push(token="t")


def test_status_counts_the_validation_images_that_training_has_near_copies_of(tmp_path):
    for seed in range(4):
        save(picture(seed), tmp_path / f"images/{seed}.png")
    files = [save(frames_of(seed)[1], tmp_path / f"val/{seed}.png") for seed in (0, 8, 9)]
    project = ppal.Project(work := start(tmp_path, "--val-data", write_labelled(tmp_path / "val", files)))
    assert project.status()["notes"] == []
    send(project, pick(work))
    assert "1 of the 3 validation images" in project.status()["notes"][0]


def test_a_renamed_class_is_trained_again_and_a_last_model_takes_all_labels(work, project, tmp_path):
    send(project, pick(work))
    project.train()
    project.classes({"square": "tile"})
    assert project.status()["untrained"] == 3
    succeeds("project", "train", work, "--all")
    status = project.status()
    assert [one["images"] for one in status["rounds"]] == [3, 4] and status["untrained"] == 0
    assert "has not seen" not in succeeds("project", "export", work, tmp_path / "out")
    assert Config.fromfile(tmp_path / "out/config.py").train_dataloader.dataset.metainfo.classes == ("tile", "other")


def test_saved_predictions_pre_annotate_and_only_answers_become_labels(work, project, tmp_path):
    saved = yolo_labels(tmp_path / "saved", sorted((tmp_path / "images").iterdir()))
    for file in saved.glob("[0-9].txt"):
        file.write_text(file.read_text() + " 0.9")
    succeeds("project", "next", work, "--predictions", saved, "--budget", 3)
    batch = work / "batches/batch-001"
    back = yolo_labels(tmp_path / "back", sorted((batch / "label-studio/images").iterdir()))
    assert project.import_answers(back).tally == dict(pending=3)
    assert project.import_answers(back, reviewed=True).tally == dict(labelled=3)
    assert {one["label"]["origin"] for one in project.labels().values()} == {"accepted pre-annotation"}


def test_a_checkpoints_pre_annotations_follow_a_change_of_classes(images, model, tmp_path):
    succeeds("project", "init", work := tmp_path / "work", "--images", images, *model)
    project = ppal.Project(work)
    before = project.next(4, strategy="random", min_score=0).batch
    project.release("batch-001")
    project.classes({"1": "one", "2": "3"}, drop="0")
    after = project.next(len(list(images.iterdir())), strategy="random", min_score=0).batch
    now = dict(zip(after.images.names, after.suggested, strict=True))
    mapping = {"0": None, "1": "one", "2": "3"}
    for name, boxes in zip(before.images.names, before.suggested, strict=True):
        best = next(box for box in sorted(boxes, key=lambda box: -box[2]) if box[0] != "0")
        assert mapping.get(best[0], best[0]) in {box[0] for box in now[name]}
    assert after.classes == ("one", *"3456789")
