"""Several people, several tools and wrong files: no answer is lost, and no guess becomes one."""

import pytest

from tests.project.annotator import dump, picks_of, status_of, succeeds
from tests.project.scenes import (
    annotation,
    counts,
    cvat_export,
    exported,
    on_their_squares,
    pick,
    picture,
    save,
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
    return start(tmp_path, "--classes", "square,other")


@pytest.fixture
def batch(work):
    return pick(work)


@pytest.fixture
def send(work, batch, tmp_path):
    """Import an export in which every task has these annotations, each given as (user, label, more fields)."""

    def send(*given, options=(), **task_fields):
        def annotate(file):
            return [annotation(file, label, completed_by=user, **more) for user, label, more in given]

        return succeeds(
            "project", "import", work, studio_export(batch, tmp_path / "a.json", annotate, **task_fields), *options
        )

    return send


ANN, BEN = (1, "square", {}), (2, None, dict(time=LATER))


@pytest.mark.parametrize("exports", [[[ANN, BEN]], [[ANN], [BEN]], [[BEN], [ANN]], [[ANN], [BEN, ANN], [ANN, BEN]]])
def test_two_annotators_who_disagree_are_both_kept_and_neither_trained_on(work, send, exports, tmp_path):
    assert "4 disputed" in [send(*export) for export in exports][-1]
    assert counts(work) == dict(disputed=4) and "no labels" in ppal_cli("project", "export", work, tmp_path / "o").err
    assert status_of(work)["disputed"]["0.png"] == {"Label Studio user 1": {"square": 1}, "Label Studio user 2": {}}
    assert "unknown annotator" in ppal_cli("project", "settle", work, "--keep", "user 3").err
    succeeds("project", "settle", work, "--keep", "user 2", "0.png")
    succeeds("project", "settle", work, "--keep", "user 1")
    assert "4 unchanged" in send(ANN, BEN)
    assert counts(work) == dict(labelled=3, empty=1)
    succeeds("project", "undo", work)
    assert counts(work) == dict(disputed=3, empty=1)


@pytest.mark.parametrize(
    "export",
    [[(1, "square", dict(ground_truth=True)), BEN], [ANN], [ANN, (2, "square", dict(time="2027-01-03T10:00:00Z"))]],
    ids=["ground truth", "deleted", "agreed"],
)
def test_a_dispute_is_settled_in_the_tool(work, send, export, tmp_path):
    send(ANN, BEN, updated_at=LATER)
    assert "4 disputed" in send(ANN, updated_at="2027-01-01T10:00:00Z")  # an earlier export deletes nothing
    assert "4 settled" in send(*export, updated_at="2027-01-03T10:00:00Z")
    assert on_their_squares(exported(work, tmp_path / "out")) == 4


def test_one_user_on_two_servers_is_two_people(work, send):
    send(ANN, project=1, created_at="2026-12-01T10:00:00Z")
    assert "4 disputed" in send((1, None, dict(time=LATER)), project=1, created_at="2026-12-01T10:05:00Z")


def test_an_answer_that_loses_to_the_ground_truth_is_reported(send):
    send((1, "square", dict(ground_truth=True)))
    assert "4 overruled" in send(BEN)


@pytest.mark.parametrize("remedy", ["undo", "replace"])
def test_after_a_wrong_import_the_summary_is_true_and_the_labels_come_back(work, send, remedy, tmp_path):
    send(ANN)
    assert "square 4 → 0, typo 0 → 4" in send((1, "typo", dict(time=LATER)))
    before, out = dump(work), send(ANN)
    assert "4 outdated" in out and "unchanged" not in out and "--replace" in out and "project undo" in out
    assert dump(work) == before
    if remedy == "undo":
        succeeds("project", "undo", work)
        assert list(status_of(work)["classes"]) == ["square", "other"]
    else:
        assert "4 corrected" in send(ANN, options=["--replace"])
    assert "4 unchanged" in send(ANN) and on_their_squares(exported(work, tmp_path / "out")) == 4


@pytest.mark.parametrize("options", [[], ["--reviewed"]])
def test_an_unopened_copy_of_a_task_replaces_no_label(work, batch, send, options, tmp_path):
    send(ANN)
    assert "4 kept" in succeeds("project", "import", work, cvat_export(batch, tmp_path / "a.xml", ()), *options)
    assert on_their_squares(exported(work, tmp_path / "out")) == 4


def test_two_people_share_a_batch_in_two_cvat_tasks(work, batch, tmp_path):
    names = picks_of(batch)
    for task, own in (("7", names[:2]), ("8", names[2:])):
        succeeds("project", "import", work, cvat_export(batch, tmp_path / "a.xml", own, task, f"2027-01-0{task}"))
    assert on_their_squares(exported(work, tmp_path / "out")) == 4


def test_a_box_that_is_deleted_in_cvat_is_gone_but_a_reset_task_is_refused(work, batch, tmp_path):
    def attempt(drawn, day, *options):
        file = cvat_export(batch, tmp_path / "a.xml", drawn, time=f"2027-01-0{day}")
        return ppal_cli("project", "import", work, file, *options)

    names = picks_of(batch)
    attempt(names, 2)
    assert "1 outdated" in attempt(names[1:], 1).out
    assert "1 corrected" in attempt(names[1:], 3).out and counts(work) == dict(labelled=3, empty=1)
    assert names[1] in attempt((), 4).err and "3 kept" in attempt((), 4, "--keep").out
    assert counts(work) == dict(labelled=3, empty=1)
    assert "3 corrected" in attempt((), 4, "--replace", "--reviewed").out


def test_copies_in_the_labelled_data_are_one_image_whose_labels_must_agree(tmp_path):
    save(picture(9), tmp_path / "images/9.png")
    files = [save(picture(seed), tmp_path / f"old/{side}/{seed}.png") for side in "ab" for seed in range(3)]
    labels = write_labelled(tmp_path / "old", files)
    labels.write_text(labels.read_text().replace('"image_id": 3', '"image_id": 4'))
    work = start(tmp_path, "--labelled", labels)
    assert counts(work) == dict(labelled=1, disputed=2, pool=1)
    succeeds("project", "settle", work, "--keep", "../old/a/0.png")
    assert on_their_squares(exported(work, tmp_path / "out")) == 2
