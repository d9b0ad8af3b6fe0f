import re
import shutil
from pathlib import Path
from signal import SIGKILL

import numpy as np
import pytest
import torch

from ppal.labeling import UNKNOWN, read_manifest
from ppal.project.status import advice
from tests.loop import victim
from tests.project.annotator import QUICK, answer, picks_of, status_of, succeeds, true_boxes
from tests.support import TINY, TINY_CLASSIFIER, ppal_cli, results_of


def test_the_exported_quick_detector_is_stock_and_predicts_alike(images, scenes, tmp_path):
    import ppal.learners.detection  # noqa: F401, I001  (it supplies the ops that mmcv-lite lacks)
    from mmdet.apis import inference_detector, init_detector

    work, offline = tmp_path / "work", ["model.backbone.pretrained=False", "al.precision=float32"]
    short = ["train_cfg.max_epochs=1", "al.min_epoch_steps=1", "train_dataloader.batch_size=2"]
    tiny = [*offline, *short, "model.test_cfg.score_thr=0.0"]
    succeeds("project", "init", work, "--images", images, "--classes", "0,1,2,3,4,5,6,7,8,9", "--cfg-options", *tiny)
    assert "no model yet" in succeeds("project", "next", work, "--budget", 2)
    succeeds("project", "import", work, answer(work / "batches/batch-001", true_boxes(scenes), tmp_path / "a.json"))
    succeeds("project", "train", work)
    succeeds("project", "export", work, tmp_path / "out")
    assert not re.search("ppal|Timm", (tmp_path / "out/config.py").read_text())
    stock = init_detector(tmp_path / "out/config.py", str(tmp_path / "out/model.pth"), device="cpu")
    ours = init_detector(work / "config.py", str(work / "round-0/model.pth"), device="cpu")
    ours.cfg.test_dataloader = ours.cfg.val_dataloader
    a, b = (inference_detector(one, str(images / "train-0003.png")).pred_instances for one in (stock, ours))
    assert len(a) and torch.allclose(a.scores, b.scores, atol=1e-5)
    assert stock.dataset_meta["classes"] == tuple("0123456789")


def test_batches_do_not_overlap_and_only_new_images_are_predicted(project, images, scenes):
    shards = {path: path.stat().st_mtime_ns for path in project.glob("round-0/predictions/pool/**/*.safetensors")}
    first = picks_of(project / "batches/batch-001")
    shutil.copytree(scenes / "val", images / "später 新")
    shutil.copy(images / first[0], images / "copy.PNG")
    succeeds("project", "next", project, "--budget", 100)
    second = picks_of(project / "batches/batch-002")
    assert len(second) == 62 and not {*first, "copy.PNG"} & {*second}
    assert shards and shards == {path: path.stat().st_mtime_ns for path in shards}
    assert "pool is used up" in ppal_cli("project", "next", project, "--budget", 1).err


def test_a_project_moves_and_takes_new_classes_and_changed_files(project, images, scenes, tmp_path):
    names = picks_of(project / "batches/batch-001")
    given = true_boxes(scenes) | {names[0]: [("letter", 5, 5, 20, 20)]}
    file = answer(project / "batches/batch-001", given, tmp_path / "a.json")
    (tmp_path / "deep").mkdir()
    moved = shutil.move(project, tmp_path / "deep/work")
    succeeds("project", "import", moved, file)
    images = shutil.move(images, tmp_path / "pictures")
    assert "relink" in ppal_cli("project", "status", moved).err
    succeeds("project", "relink", moved, "--images", images)
    shutil.copy(scenes / "val/val-0000.png", images / names[1])
    (images / names[2]).unlink()
    out = succeeds("project", "next", moved, "--budget", 4)
    assert f"changed after they were sent: {names[1]}" in out and f"missing or unreadable: {names[2]}" in out
    assert list(results_of(moved)["rounds"][0]["class_difficulty"])[-1] == "letter"
    assert "letter" in (moved / "batches/batch-002/label-studio/config.xml").read_text()
    assert status_of(moved)["images"]["labelled"] == 8
    assert str(tmp_path / "work") not in "".join(path.read_text() for path in moved.glob("*.[jp][sy]*"))


def test_next_is_killed_in_training_and_in_writing_and_gives_the_same_batch(project, scenes, tmp_path):
    succeeds(
        "project", "import", project, answer(project / "batches/batch-001", true_boxes(scenes), tmp_path / "a.json")
    )
    calm = shutil.copytree(project, tmp_path / "calm")
    succeeds("project", "next", calm, "--budget", 5)
    command = ["project", "next", project, "--budget", 5]
    for moment in (
        ("ppal.learners.engine.hooks", "ProgressHook.after_train_iter", 4),
        ("ppal.project.ledger", "ProjectLedger.record_batch", 1),
    ):
        assert victim.finish(command, tmp_path / "log", (*moment, SIGKILL)) == -SIGKILL
    succeeds(*command)
    assert picks_of(project / "batches/batch-002") == picks_of(calm / "batches/batch-002")
    assert list(status_of(project)["batches"]) == ["batch-001", "batch-002"]


def test_classification_with_unknown_answers_and_the_gain_on_held_out_labels(digits, tmp_path):
    work, root = tmp_path / "work", digits / "train"
    recipe = ["--config", TINY_CLASSIFIER, "--strategy", "eoal", "--holdout", 0.3]
    succeeds("project", "init", work, "--images", root, "--classes", "0,1,2", *recipe)
    for number in (1, 2):
        succeeds("project", "next", work, "--budget", 25)
        batch = work / f"batches/batch-00{number}"
        given = {name: name[0] if name[0] in "012" else UNKNOWN for name in picks_of(batch)}
        succeeds("project", "import", work, answer(batch, given, tmp_path / "a.json"))
    succeeds("project", "train", work)
    status = status_of(work)
    assert list(status["classes"]) == ["0", "1", "2"] and status["images"]["unknown"] > 0
    assert status["images"]["unknown"] + status["images"]["labelled"] == 50
    assert status["held_out"] == int(0.3 * status["images"]["labelled"]) == status["gain"]["images"]
    assert status["gain"]["after"] == status["rounds"][1]["metrics"]["accuracy"]
    assert "eoal" in results_of(work)["rounds"][0]["scores"][0]


@pytest.mark.parametrize(
    ("before", "after", "margin", "words"),
    [
        (0.4, 0.5, 0.05, "still pays:"),
        (0.5, 0.5, 0.005, "stopped paying"),
        (0.4, 0.5, 0.2, "Too few"),
        (0, 0, 0, "Too"),
    ],
)
def test_the_advice(before, after, margin, words):
    assert words in advice(dict(metric="AP", before=before, after=after, margin=margin, images=9))


def test_labels_from_before_lie_elsewhere_and_a_checkpoints_own_are_not_held_out(images, model, scenes, tmp_path):
    labelled = ["--images", images, "--labelled", scenes / "annotations/instances_val.json"]
    succeeds("project", "init", tmp_path / "a", *labelled, *model, *QUICK)
    succeeds("project", "init", tmp_path / "b", *labelled, "--config", TINY, *QUICK)
    assert "training on" not in succeeds("project", "next", tmp_path / "a", "--budget", "20boxes")
    assert "training on 10 images" in succeeds("project", "next", tmp_path / "b", "--budget", 3)
    assert status_of(tmp_path / "b")["held_out"] == 2
    assert status_of(tmp_path / "a")["held_out"] == 0
    reasons = read_manifest(tmp_path / "a/batches/batch-001", images).reasons
    assert 10 < np.sum([one["expected_boxes"] for one in reasons]) <= 20
    succeeds("project", "export", tmp_path / "a", tmp_path / "out")
    assert len(list((tmp_path / "out").rglob("*.png"))) == 12


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("init new --images images", "name the classes"),
        ("init new --images nowhere --classes a", "no such folder"),
        ("init new --images images --classes a,a", "each class once"),
        ("init new --images images --classes a,(unknown)", "cannot be a class"),
        ("init new --images images --classes a --holdout 1", "--holdout"),
        ("init new --images images --classes a --task regression", "unknown task"),
        ("init new --images images --classes a --strategy best", "unknown strategy"),
        ("init images --images images --classes a", "the image folder itself"),
        ("status new", "is no project"),
    ],
)
def test_bad_input_is_refused_in_one_line_and_makes_nothing(images, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    done = ppal_cli("project", *arguments.split())
    assert done.code == 1 and cause in done.err and done.err.count("\n") == 1
    assert not Path("new").exists()
