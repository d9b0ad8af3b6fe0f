"""What imports do to a project."""

import json
from signal import SIGKILL

import numpy as np
import pytest

from ppal.project import Project
from tests.loop import victim
from tests.project.annotator import answer, dump, picks_of, status_of, succeeds, true_boxes
from tests.support import ppal_cli


@pytest.fixture
def batch(project):
    return project / "batches/batch-001"


def test_each_answer_ends_in_its_state_and_a_second_import_changes_nothing(project, batch, scenes, tmp_path):
    names, truth = picks_of(batch), true_boxes(scenes)
    given = {name: truth[name] for name in names[:5]} | {names[5]: [], names[6]: "skip"}
    file = answer(batch, given, tmp_path / "a.json")
    assert "5 labelled, 1 empty, 1 skipped, 3 pending" in succeeds("project", "import", project, file)
    status = status_of(project)
    assert status["batches"] == {"batch-001": dict(labelled=5, empty=1, skipped=1, pending=3)}
    assert (status["images"]["pool"], status["held_out"], status["untrained"]) == (50, 1, 5)
    entries = Project.open(project).ledger.entries()
    for name in names[:5]:
        assert [box[0] for box in entries[name]] == [box[0] for box in truth[name]]
        corners = [[x, y, x + width, y + height] for _, x, y, width, height in truth[name]]
        np.testing.assert_allclose([box[1:5] for box in entries[name]], corners, atol=0.01)
    before = dump(project)
    assert "7 unchanged" in succeeds("project", "import", project, file)
    assert dump(project) == before
    assert "4 images are back" in succeeds("project", "release", project, "batch-001")
    assert status_of(project)["images"]["pool"] == 54


def test_a_correction_replaces_a_label_and_no_older_answer_undoes_it(project, batch, tmp_path):
    name, other = picks_of(batch)[:2]

    def send(given, time):
        return succeeds("project", "import", project, answer(batch, given, tmp_path / "a.json", time))

    send({name: [("1", 5, 5, 20, 20)]}, "2027-01-01T10:00:00Z")
    assert "1 corrected" in (out := send({name: [("=new class", 5, 5, 30, 20)]}, "2027-01-02T10:00:00Z"))
    assert "New classes: =new class" in out
    assert "1 outdated" in send({name: [("1", 5, 5, 20, 20)], other: []}, "2027-01-01T10:00:00Z")
    send({name: "skip"}, "2027-01-03T10:00:00Z")
    assert [box[0] for box in Project.open(project).ledger.entries()[name]] == ["=new class"]
    history = [line for line in dump(project) if line.startswith('INSERT INTO "answers"') and name in line]
    assert len(history) == 2 and '"1"' in history[0]


def test_an_undated_correction_outlasts_a_fresh_export_of_the_old_answer(project, batch, tmp_path):
    name, other = picks_of(batch)[:2]
    old = {name: [("1", 5, 5, 20, 20)]}
    succeeds("project", "import", project, answer(batch, old, tmp_path / "a.json"))
    succeeds("project", "import", project, answer(batch, {name: [("2", 5, 5, 20, 20)]}, tmp_path / "b.json", None))
    assert "1 outdated" in succeeds("project", "import", project, answer(batch, old | {other: []}, tmp_path / "c.json"))
    assert Project.open(project).ledger.entries()[name][0][0] == "2"


def test_pre_annotations_that_come_back_untouched_are_no_labels(project, batch):
    before = dump(project)
    for archive in ("cvat-coco.zip", "cvat-xml.zip"):
        assert "10 pending" in succeeds("project", "import", project, batch / archive)
    assert dump(project) == before
    succeeds("project", "import", project, batch / "cvat-xml.zip", "--reviewed")
    assert "10 unchanged" in succeeds("project", "import", project, batch / "cvat-coco.zip", "--reviewed")
    assert status_of(project)["images"]["pending"] == 0


def test_an_import_that_fails_or_is_killed_changes_nothing(project, batch, scenes, tmp_path):
    before, file = dump(project), answer(batch, true_boxes(scenes), tmp_path / "a.json")
    tasks = json.loads(file.read_text())
    tasks[-1]["annotations"][0]["result"][0]["value"]["x"] = "left"
    for content in (json.dumps(tasks), file.read_text()[:-40]):
        (tmp_path / "bad.json").write_text(content)
        done = ppal_cli("project", "import", project, tmp_path / "bad.json")
        assert done.code == 1 and done.err.count("\n") == 1
    last_step = "ppal.project.tables", "hold_out", 1, SIGKILL
    assert victim.finish(["project", "import", project, file], tmp_path / "log", last_step) == -SIGKILL
    assert dump(project) == before
    assert "10 labelled" in succeeds("project", "import", project, file)


def test_an_address_with_a_password_is_not_stored(project, monkeypatch):
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", "s3cret")
    done = ppal_cli("project", "push", project, "--url", "http://me:s3cret@127.0.0.1:1")
    assert done.code == 1 and "no user name" in done.err and "s3cret" not in done.out + done.err
