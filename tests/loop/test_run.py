"""Whole runs of a tiny experiment, through the command line."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import ppal
from ppal.learners.engine.checkpoints import read_checkpoint
from ppal.predictions import Shards
from tests.support import TINY, outcome_of, ppal_cli, results_of


@pytest.fixture
def from_checkpoint(scenes, finished, tmp_path):
    """Run from the finished run's first model, with next to no training after it."""

    def run(*arguments, data=scenes, config=TINY, name="run"):
        start = "--checkpoint", finished / "round-0/model.pth", "--rounds", 1
        brief = "--cfg-options", "train_cfg.max_epochs=1", "al.min_epoch_steps=1"
        done = ppal_cli("run", config, "--data", data, "--work-dir", tmp_path / name, *start, *brief, *arguments)
        assert done.code == 0, done.err
        return results_of(tmp_path / name)

    return run


def true_counts(scenes):
    content = json.loads((scenes / "annotations/instances_train.json").read_text())
    counts = np.bincount([box["image_id"] for box in content["annotations"]])
    return {image["file_name"]: counts[image["id"]] for image in content["images"]}


def test_results_account_for_every_round_and_pick(finished, scenes):
    results, counts = results_of(finished), true_counts(scenes)
    labelled = results["initial"]
    assert [one["images"] for one in results["rounds"]] == [12, 17, 22]
    for one in results["rounds"]:
        assert len(set(labelled)) == one["images"] and one["boxes"] == sum(counts[name] for name in labelled)
        assert 0 <= one["metrics"]["AP"] <= one["metrics"]["AP50"] <= 1
        assert min(one["class_difficulty"].values()) < 1
        assert [set(scores) for scores in one["scores"]] == [{"dcus", "rank", "cluster_size", "cluster_spread"}] * len(
            one["picked"]
        )
        labelled = labelled + one["picked"]
    assert list(results["rounds"][0]["seconds"]) == ["train", "evaluate", "predict", "select"]
    assert not list(finished.glob("**/*.safetensors")) and not list(finished.glob("**/resume.pth"))


def test_the_loop_picks_what_select_picks_from_its_shards(from_checkpoint, tmp_path):
    first = from_checkpoint("--strategy", "dcus", "--cfg-options", "al.keep_predictions=True")["rounds"][0]
    pool = Shards(sorted((tmp_path / "run/round-0/predictions/pool/scorer").iterdir())).take(np.arange(48))
    assert pool.features is None and pool.probs is None  # nothing that the strategy did not ask for
    difficulty = list(first["class_difficulty"].values())
    assert ppal.select(pool, 5, "dcus", class_difficulty=difficulty).image_ids == first["picked"]


def test_the_scorer_has_its_own_nms_and_size_filter(from_checkpoint, tmp_path):
    options = "al.keep_predictions=True", "al.scoring.max_per_img=3", "al.scoring.min_size=20", "al.scoring.nms_iou=0.9"
    from_checkpoint("--cfg-options", *options)
    folder = tmp_path / "run/round-0/predictions/pool"
    scored, compared = (
        Shards(sorted((folder / role).iterdir())).take(np.arange(48)) for role in ("scorer", "selector")
    )
    assert scored.counts.max() == 3 and scored.counts.min() < 3 < compared.counts.max()


def test_scrambling_the_hidden_labels_changes_no_pick(finished, scenes, tmp_path):
    expected = results_of(finished)
    shutil.copytree(scenes, tmp_path / "data")
    path = tmp_path / "data/annotations/instances_train.json"
    content, rng = json.loads(path.read_text()), np.random.default_rng(0)
    hidden = [image["id"] for image in content["images"] if image["file_name"] not in expected["initial"]]
    for box in content["annotations"]:
        if box["image_id"] in hidden:
            box.update(image_id=int(rng.choice(hidden[:9])), category_id=int(rng.integers(10)), bbox=[1, 2, 30, 40])
    path.write_text(json.dumps(content))
    assert ppal_cli("run", TINY, "--data", tmp_path / "data", "--work-dir", tmp_path / "run", "--rounds", 1).code == 0
    rounds = results_of(tmp_path / "run")["rounds"]
    assert rounds[0]["picked"] == expected["rounds"][0]["picked"]
    assert rounds[1]["metrics"] != expected["rounds"][1]["metrics"]


def test_budgets_in_percent(from_checkpoint):
    results = from_checkpoint("--initial", "25%", "--budget", "5%")
    assert [one["images"] for one in results["rounds"]] == [15, 18]


@pytest.mark.parametrize("name", ["ppal", "random"])
def test_budgets_in_boxes_are_charged_on_true_counts(from_checkpoint, scenes, name):
    results, counts = (
        from_checkpoint("--initial", "30boxes", "--budget", "25 boxes", "--strategy", name),
        true_counts(scenes),
    )
    for names, budget in ((results["initial"], 30), (results["rounds"][0]["picked"], 25)):
        spent = np.cumsum([counts[image] for image in names])
        assert spent[-2] < budget <= spent[-1] and len(set(names)) == len(names)


def test_a_run_stops_when_the_pool_is_used_up(from_checkpoint):
    assert [one["images"] for one in from_checkpoint("--budget", 100, "--rounds", 5)["rounds"]] == [12, 60]


def test_a_run_stops_at_its_target(from_checkpoint, finished):
    reached = results_of(finished)["rounds"][0]["metrics"]["AP50"]
    assert len(from_checkpoint("--target", reached, "--cfg-options", "al.target_metric=AP50")["rounds"]) == 1


def test_a_warm_start_trains_on_from_the_last_round(from_checkpoint, finished, tmp_path):
    frozen = "--cfg-options", "optim_wrapper.optimizer.lr=0"
    from_checkpoint("--warm-start", *frozen, name="warm")
    from_checkpoint(*frozen, name="cold")
    files = finished / "round-0", tmp_path / "warm/round-1", tmp_path / "cold/round-1"
    first, warm, cold = (
        read_checkpoint(file / "model.pth")["state_dict"]["bbox_head.atss_cls.weight"] for file in files
    )
    assert first.equal(warm) and not first.equal(cold)


def test_the_authors_json_splits_are_a_start(from_checkpoint, tmp_path):
    names = [f"train-{index:04d}.png" for index in range(30)]
    for file, part in (("labeled.json", names[:10]), ("unlabeled.json", names[10:])):
        (tmp_path / file).write_text(
            json.dumps({"images": [{"file_name": f"VOC2007/JPEGImages/{name}"} for name in part]})
        )
    results = from_checkpoint(
        "--initial", tmp_path / "labeled.json", "--cfg-options", f"al.unlabelled={tmp_path}/unlabeled.json"
    )
    assert results["initial"] == names[:10] and set(results["rounds"][0]["picked"]) < set(names[10:])


def test_tensorboard_works_through_the_config(from_checkpoint, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    results = from_checkpoint("--cfg-options", "visualizer.vis_backends.0.type=TensorboardVisBackend")
    (events,) = tmp_path.glob("run/round-1/logs/*/vis_data/events.*")
    assert EventAccumulator(str(events)).Reload().Scalars("loss")[0].value > 0
    curve = EventAccumulator(str(tmp_path / "run/curves")).Reload().Scalars("evaluation/AP50")
    assert [(p.step, p.value) for p in curve] == [
        (r["images"], pytest.approx(r["metrics"]["AP50"])) for r in results["rounds"]
    ]


def test_loader_workers_do_not_change_the_result(finished, scenes, tmp_path):
    workers = "train_dataloader.num_workers=2", "val_dataloader.num_workers=1"
    ppal_cli("run", TINY, "--data", scenes, "--work-dir", tmp_path, "--rounds", 1, "--cfg-options", *workers)
    assert outcome_of(tmp_path)["rounds"][0] == outcome_of(finished)["rounds"][0]


@pytest.mark.slow
def test_the_demos_score_rises_each_round(tmp_path):
    assert ppal_cli("demo", "--work-dir", tmp_path).code == 0
    scores = [one["metrics"]["AP"] for one in results_of(tmp_path)["rounds"]]
    assert scores == sorted(scores) and scores[-1] > scores[0] + 0.1
    assert (tmp_path / "picks.png").stat().st_size and (tmp_path / "learning-curve.png").stat().st_size


@pytest.mark.parametrize("name", ["ppal", "random"])
def test_images_that_cannot_be_decoded_are_passed_over(finished, scenes, tmp_path, name):
    data = shutil.copytree(scenes, tmp_path / "data")
    broken = [*sorted(data.glob("train/*"))[:20], data / "val/val-0000.png"]
    for path in broken:  # the header and the end stay sound
        path.write_bytes(path.read_bytes()[:200] + bytes(600) + path.read_bytes()[800:])
    quick = ["--checkpoint", finished / "round-0/model.pth", "--cfg-options", "train_cfg.max_epochs=1"]
    done = ppal_cli(
        "run", TINY, "--data", data, "--strategy", name, "--budget", 60, "--work-dir", tmp_path / "a", *quick
    )
    assert done.code == 0, done.err
    assert "cannot be decoded: train-00" in done.out and "cannot be decoded: val-0000.png" in done.out
    assert [one["images"] for one in results_of(tmp_path / "a")["rounds"]] == [12, 40]


def test_a_script_with_no_main_guard_predicts_on_workers_and_scores_by_voc(scenes, finished, tmp_path):
    """No training comes first, so nothing has told Python how to start processes."""
    options = {"al.data": str(scenes), "al.rounds": 0, "al.checkpoint": str(finished / "round-2/model.pth")}
    options |= {"al.metric": "voc07", "val_dataloader.num_workers": 1}
    script = tmp_path / "script.py"
    call = f"experiment.run({str(TINY)!r}, None, {options!r}, 'run')"
    script.write_text(f"from ppal.loop import experiment\nprint('started')\n{call}\n")
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert (done.returncode, done.stdout.count("started")) == (0, 1), done.stderr
    assert list(results_of(tmp_path / "run")["rounds"][0]["metrics"]) == ["AP50"]
