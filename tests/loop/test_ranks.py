"""Real processes under torchrun and gloo, on this machine's loopback."""

import json
import os
import socket
import subprocess
import sys

import pytest
import torch

from ppal.learners.engine.checkpoints import read_checkpoint
from tests.support import ROOT, TINY, TINY_CLASSIFIER, TINY_SEGMENTER, outcome_of, ppal_cli, results_of


def launch(script, *arguments, **variables):
    local = {"PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    return subprocess.Popen(
        [ROOT / "tools" / script, *map(str, arguments)],
        env=os.environ | local | {name: str(value) for name, value in variables.items()},
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def output_of(process, succeeds=True):
    try:
        output = process.communicate(timeout=300)[0]
    finally:
        process.terminate()
    assert (process.returncode == 0) == succeeds, output
    return output


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def spied(tmp_path_factory):
    config = tmp_path_factory.mktemp("config") / "spied.py"
    spy = "custom_imports = dict(imports=['tests.loop.spy'])\ncustom_hooks = [dict(type='SpyHook')]"
    config.write_text(f"_base_ = {str(TINY)!r}\n{spy}\nal = dict(rounds=1)")
    return config


@pytest.fixture(scope="module")
def two_ranks(spied, scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("two-ranks")
    assert "on 2 × cpu" in output_of(launch("dist_al_train.sh", spied, 2, "--data", scenes, "--work-dir", folder))
    return folder


def test_two_ranks_share_the_batches_of_one_and_agree_on_difficulty(two_ranks, spied, scenes, tmp_path):
    assert ppal_cli("run", spied, "--data", scenes, "--work-dir", tmp_path, "--rounds", 0).code == 0
    files = tmp_path / "round-0/logs/rank-0.json", *sorted(two_ranks.glob("round-0/logs/rank-*.json"))
    alone, first, second = (json.loads(file.read_text()) for file in files)
    assert [a + b for a, b in zip(first["images"], second["images"], strict=True)] == alone["images"]
    assert first["lr"] == second["lr"] == alone["lr"]
    stored = read_checkpoint(two_ranks / "round-0/model.pth")["class_difficulty"]["value"].tolist()
    assert first["difficulty"] == second["difficulty"] == stored and min(stored) < 1
    assert [one["images"] for one in results_of(two_ranks)["rounds"]] == [12, 17]


@pytest.mark.slow
def test_two_nodes_lose_a_rank_and_resume_under_slurm(two_ranks, spied, scenes, tmp_path):
    arguments, folder = ("--data", scenes), tmp_path / "run"
    meeting = dict(NNODES=2, MASTER_ADDR="127.0.0.1", PORT=free_port())
    nodes = [
        launch("dist_al_train.sh", spied, 1, *arguments, "--work-dir", folder, NODE_RANK=rank, DIE_IN=dies, **meeting)
        for rank, dies in enumerate(["", "round-1"])
    ]
    survivor, _ = (output_of(node, succeeds=False) for node in nodes)
    assert "ppal: error: lost contact with another rank" in survivor
    assert outcome_of(folder)["rounds"] == outcome_of(two_ranks)["rounds"][:1]

    # Stand-ins for Slurm's two commands: srun starts its task once for each of two nodes.
    (tmp_path / "scontrol").write_text("#!/bin/sh\necho 127.0.0.1; echo second-node")
    (tmp_path / "srun").write_text(
        '#!/bin/bash\necho "srun $*"; while [ "$1" != bash ]; do shift; done\n'
        "export SLURM_STEP_NODELIST=two SLURM_STEP_NUM_NODES=2 SLURM_JOB_ID=1\n"
        'SLURM_NODEID=1 "$@" & SLURM_NODEID=0 "$@" && wait $!'
    )
    for command in ("scontrol", "srun"):
        (tmp_path / command).chmod(0o755)
    cluster = dict(GPUS=2, GPUS_PER_NODE=1, PORT=free_port(), PATH=f"{tmp_path}:{os.environ['PATH']}")
    output = output_of(launch("slurm_al_train.sh", "gpu", "job", spied, folder, *arguments, **cluster))
    assert "--nodes 2 --ntasks 2 --ntasks-per-node 1 --gres gpu:1" in output
    assert outcome_of(folder) == outcome_of(two_ranks)


def test_a_batch_that_the_ranks_cannot_share(scenes, tmp_path):
    arguments = "--data", scenes, "--work-dir", tmp_path, "--cfg-options", "train_dataloader.batch_size=5"
    assert "2 ranks cannot share it evenly" in output_of(
        launch("dist_al_train.sh", TINY, 2, *arguments), succeeds=False
    )


@pytest.mark.parametrize(
    ("unlabelled", "budget"), [(13, 2), *(pytest.param(*sizes, marks=pytest.mark.slow) for sizes in [(48, 5), (2, 1)])]
)
def test_fault_one_two_and_three_ranks_pick_the_same_images(finished, scenes, tmp_path, unlabelled, budget):
    arguments = ("--data", scenes, "--initial", 60 - unlabelled, "--budget", budget, "--rounds", 1)
    arguments += ("--checkpoint", finished / "round-0/model.pth", "--cfg-options", "train_cfg.max_epochs=1")
    assert ppal_cli("run", TINY, *arguments, "--work-dir", tmp_path / "1").code == 0
    alone = outcome_of(tmp_path / "1")["rounds"][0]
    assert sum(scores["cluster_size"] for scores in alone["scores"]) == min(unlabelled, 4 * budget)
    for ranks in (2, 3):
        output_of(launch("dist_al_train.sh", TINY, ranks, *arguments, "--work-dir", tmp_path / str(ranks)))
        shared = outcome_of(tmp_path / str(ranks))["rounds"][0]
        assert shared["picked"] == alone["picked"] and shared["metrics"] == pytest.approx(alone["metrics"], abs=1e-3)
        assert shared["scores"] == [pytest.approx(scores, abs=1e-2) for scores in alone["scores"]]


def test_classification_on_two_ranks_trains_as_on_one(digits, tmp_path):
    """A frozen model with no dropout has no randomness of its own, so the two must agree, add-ons included."""
    arguments = ("--data", digits, "--frozen", "--semi-supervised", "--strategy", "learning-loss", "--cfg-options")
    arguments += ("model.dropout=0", "model.hidden=16", "al.precision=float32", "optim_wrapper.optimizer.type=SGD")
    assert ppal_cli("run", TINY_CLASSIFIER, *arguments, "--work-dir", tmp_path / "1").code == 0
    output_of(launch("dist_al_train.sh", TINY_CLASSIFIER, 2, *arguments, "--work-dir", tmp_path / "2"))
    one, two = (read_checkpoint(tmp_path / ranks / "round-2/model.pth") for ranks in "12")
    for key in ("state_dict", "class_difficulty"):
        torch.testing.assert_close(two[key], one[key], atol=1e-5, rtol=0)
    assert outcome_of(tmp_path / "2")["rounds"][1]["picked"] == outcome_of(tmp_path / "1")["rounds"][1]["picked"]


@pytest.mark.slow
def test_a_whole_classifier_on_two_ranks(digits, tmp_path):
    arguments = "--data", digits, "--strategy", "vaal+badge", "--rounds", 1, "--work-dir", tmp_path
    assert "on 2 × cpu" in output_of(launch("dist_al_train.sh", TINY_CLASSIFIER, 2, *arguments))
    assert [one["images"] for one in results_of(tmp_path)["rounds"]] == [20, 25]


@pytest.mark.slow
def test_eoal_on_two_ranks_picks_as_on_one(digits, tmp_path):
    arguments = [TINY_CLASSIFIER, "--data", digits, "--frozen", "--known", "20%", "--strategy", "eoal", "--budget", 20]
    arguments += ["--cfg-options", "model.dropout=0", "model.hidden=8", "al.precision=float32", "--work-dir"]
    output_of(launch("dist_al_train.sh", arguments[0], 2, *arguments[1:], tmp_path / "two"))
    assert ppal_cli("run", *arguments, tmp_path / "one").code == 0
    one, two = (results_of(tmp_path / name)["rounds"] for name in ("one", "two"))
    assert one[0]["unknown"] and [set(step["picked"]) for step in one] == [set(step["picked"]) for step in two]


@pytest.mark.slow
def test_segmentation_on_two_ranks(shapes, tmp_path):
    arguments = ["--data", shapes, "--strategy", "cod", "--semi-supervised", "--work-dir", tmp_path]
    assert "on 2 × cpu" in output_of(launch("dist_al_train.sh", TINY_SEGMENTER, 2, *arguments))
    assert [one["images"] for one in results_of(tmp_path)["rounds"]] == [8, 12, 16]
    assert results_of(tmp_path)["rounds"][2]["metrics"]["mIoU"] > 0.6
