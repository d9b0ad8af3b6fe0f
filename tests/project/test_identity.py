"""Labels from before, failures that pass, and what a model was trained on."""

import shutil

import pytest
from PIL import Image

from ppal.progress import Progress
from ppal.project import Project, batches
from ppal.project.survey import Survey
from tests.project.annotator import picks_of, status_of, succeeds
from tests.project.scenes import (
    RECIPE,
    assert_no_scene_on_both_sides,
    counts,
    exported,
    frames_of,
    on_their_squares,
    pick,
    picture,
    save,
    start,
    studio_export,
    write_labelled,
)
from tests.support import ppal_cli


@pytest.fixture
def earlier(tmp_path):
    for seed in range(100, 104):
        save(picture(seed), tmp_path / f"images/{seed}.png")
    files = [save(picture(seed), tmp_path / f"earlier/photos/{seed}.png") for seed in range(6)]
    write_labelled(tmp_path / "earlier", files)
    return files


@pytest.fixture
def work(earlier, tmp_path):
    return start(tmp_path, "--labelled", tmp_path / "earlier", "--holdout", 0)


def test_labels_from_before_follow_their_pixels(work, earlier, tmp_path):
    half_turn = Image.Exif()
    half_turn[0x0112] = 3
    save(picture(0), earlier[0], exif=half_turn)
    save(picture(1).resize((64, 48)), earlier[1])
    earlier[2].rename(tmp_path / "earlier/moved up.png")
    earlier[3].rename(earlier[2])
    save(picture(4), tmp_path / "images/another format.bmp")
    earlier[4].unlink()
    assert on_their_squares(exported(work, tmp_path / "out")) == 4
    assert counts(work) == dict(labelled=4, pool=4, missing=2)
    save(picture(0), earlier[3], compress_level=0)
    assert counts(work) == dict(labelled=5, pool=4, missing=1)


def test_either_folder_can_move_alone(work, tmp_path):
    shutil.move(tmp_path / "images", images := tmp_path / "disk/deep/images")
    for file in images.iterdir():
        file.rename(file.with_stem(f"new-{file.stem}"))
    succeeds("project", "relink", work, "--images", images)
    assert counts(work) == dict(labelled=6, pool=4)
    shutil.move(tmp_path / "earlier", tmp_path / "archive")
    assert counts(work) == dict(missing=6, pool=4)
    assert "none of the project's images" in ppal_cli("project", "relink", work, "--labelled", work).err
    succeeds("project", "relink", work, "--labelled", tmp_path / "archive")
    assert on_their_squares(exported(work, tmp_path / "out")) == 6


def trains(work):
    return "training on" in succeeds("project", "train", work)


def test_a_model_is_trained_again_when_its_recipe_or_its_labels_change_and_only_then(work, earlier, tmp_path):
    earlier[0].rename(away := tmp_path / "away.png")
    assert trains(work) and not trains(work)
    away.rename(earlier[0])
    assert status_of(work)["untrained"] == 1 and trains(work)
    earlier[1].unlink()
    earlier[2].rename(earlier[1])
    with (work / "config.py").open("a") as config:
        config.write("\nal['strategy'] = 'entropy'\nval_dataloader['num_workers'] = 0\n")
    assert not trains(work)
    with (work / "config.py").open("a") as config:
        config.write("optim_wrapper['optimizer']['lr'] /= 2\n")
    assert trains(work) and [one["images"] for one in status_of(work)["rounds"]] == [5, 6, 5]


def test_a_passing_failure_marks_nothing(work, tmp_path, monkeypatch):
    def outage(*arguments):
        survey = take(*arguments)
        for name in ("100.png", "101.png"):
            (tmp_path / "images" / name).rename(tmp_path / name)
        return survey

    take = Survey.take
    with monkeypatch.context() as patch:
        patch.setattr(Survey, "take", outage)
        assert sorted(picks_of(pick(work, 4, "--strategy", "entropy"))) == ["102.png", "103.png"]
    for name in ("100.png", "101.png"):
        (tmp_path / name).rename(tmp_path / "images" / name)
    assert sorted(picks_of(pick(work, 4, "--strategy", "entropy"))) == ["100.png", "101.png"]


def test_a_file_that_changes_while_a_batch_is_picked_is_not_sent_as_its_former_self(work, tmp_path, monkeypatch):
    def overwrite_first(*arguments):
        save(picture(7), tmp_path / "images/100.png")
        return send(*arguments)

    send = batches._send
    monkeypatch.setattr(batches, "_send", overwrite_first)
    assert "100.png changed while" in ppal_cli("project", "next", work, "--budget", 4).err
    assert counts(work) == dict(labelled=6, pool=4) and not any((work / "batches").iterdir())


def test_no_group_is_cut_however_its_labels_arrive(tmp_path):
    for seed in range(12):
        for at, image in enumerate(frames_of(seed)):
            save(image, tmp_path / f"images/{seed}-{at}.jpg", quality=90)
    shutil.copytree(tmp_path / "images", tmp_path / "images/backup")
    work = start(tmp_path, "--classes", "square")
    for batch in [pick(work, 12) for _ in range(3)]:
        succeeds("project", "import", work, studio_export(batch, tmp_path / "a.json"))
    assert counts(work) == dict(labelled=36, copies=36) and 5 <= status_of(work)["held_out"] <= 12
    assert_no_scene_on_both_sides(one.images.names for one in Survey.take(Project.open(work), Progress()).labels())


def test_images_labelled_before_a_class_came_do_not_deny_it(work, tmp_path):
    batch = pick(work, 2, "--add-classes", "circle")
    succeeds("project", "import", work, studio_export(batch, tmp_path / "a.json"))
    train, _ = Survey.take(Project.open(work), Progress()).labels()
    assert train.classes == ("square", "circle")
    assert train.unchecked.tolist() == [[False, name.startswith("../")] for name in train.images.names]
    succeeds("project", "export", work, tmp_path / "out")
    succeeds(
        "project", "init", tmp_path / "again", "--images", tmp_path / "images", "--labelled", tmp_path / "out", *RECIPE
    )
    assert Survey.take(Project.open(tmp_path / "again"), Progress()).labels()[0].unchecked.sum() == 6
