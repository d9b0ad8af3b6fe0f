"""Running the same command again, after a kill, a fault or a change."""

import json
import os
import random
import shutil
import sqlite3
import time
from signal import SIGCONT, SIGKILL, SIGSTOP

import pytest

from tests.loop import victim
from tests.support import TINY, outcome_of, ppal_cli, results_of

STEP = "ppal.learners.engine.hooks", "FiniteLossHook.after_train_iter"
SHARD = "ppal.loop.store", "write_shard"


@pytest.fixture
def command(scenes, tmp_path):
    return "run", TINY, "--data", scenes, "--work-dir", tmp_path / "run"


@pytest.fixture
def copied(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def test_killed_in_each_phase(command, finished, tmp_path):
    folder, log = tmp_path / "run", tmp_path / "log"

    def kill_at(*where):
        assert victim.finish(command, log, signal_at=(*where, SIGKILL)) == -SIGKILL, log.read_text()

    kill_at("ppal.loop.ledger", "Ledger.record_query", 1)  # before the initial set is recorded
    kill_at(*STEP, 15)  # in the second epoch
    assert (folder / "round-0/resume.pth").exists()
    kill_at("pathlib", "Path.replace", 3)  # a checkpoint is written, and not yet in its place
    kill_at(*SHARD, 2)  # evaluation
    assert any("resumed epoch: 1, iter: 10" in path.read_text() for path in folder.glob("round-0/logs/*/*.log"))
    kill_at(*SHARD, 2 + 12)  # the pool pass, between the two files of its sixth shard
    shards = {path: path.stat().st_mtime_ns for path in folder.glob("round-0/predictions/pool/selector/*")}
    assert len(shards) == 5
    kill_at("ppal.strategies.medoids", "k_medoids", 1)  # selection
    assert shards == {path: path.stat().st_mtime_ns for path in shards}
    kill_at("ppal.loop.ledger", "Ledger._add_entries", 1)  # labelling
    kill_at("shutil", "rmtree", 4)
    assert victim.finish(command, log) == 0
    assert not list(folder.glob("**/.partial-*"))
    assert outcome_of(folder) == outcome_of(finished)


@pytest.mark.slow
def test_killed_at_twenty_random_moments(command, finished, tmp_path):
    folder, log, rng = tmp_path / "run", tmp_path / "log", random.Random(0)
    length = sum(sum(one["seconds"].values()) for one in results_of(finished)["rounds"])
    kills = 0
    while kills < 20 or folder.exists():
        log.write_text("")
        process = victim.start(command, log)
        while process.is_alive() and not (log.read_text() or (folder.exists() and kills == 0)):
            time.sleep(0.01)  # until its checks are done and its work begins
        process.join(rng.uniform(0, length / 4) if kills < 20 else 300)
        process.kill()
        process.join()
        kills += process.exitcode == -SIGKILL
        if process.exitcode != -SIGKILL:
            assert process.exitcode == 0, log.read_text()
            assert outcome_of(folder) == outcome_of(finished)
            shutil.rmtree(folder)


def test_a_schedule_in_steps_resumes_too(scenes, tmp_path):
    schedule = "train_cfg = dict(_delete_=True, type='IterBasedTrainLoop', max_iters=12)\nparam_scheduler = None"
    (tmp_path / "steps.py").write_text(f"_base_ = {str(TINY)!r}\n{schedule}\nlog_processor = dict(by_epoch=False)")
    command = "run", tmp_path / "steps.py", "--data", scenes, "--rounds", 0, "--work-dir"
    assert victim.finish([*command, tmp_path / "killed"], tmp_path / "log", signal_at=(*STEP, 7, SIGKILL)) == -SIGKILL
    assert [ppal_cli(*command, tmp_path / name).code for name in ("killed", "whole")] == [0, 0]
    assert outcome_of(tmp_path / "killed") == outcome_of(tmp_path / "whole")


def test_a_finished_run_is_extended_by_more_rounds(command, finished, tmp_path):
    assert ppal_cli(*command, "--rounds", 1).code == 0
    model = tmp_path / "run/round-1/model.pth"
    written = model.stat().st_mtime_ns
    assert ppal_cli(*command, "--rounds", 2).code == 0
    assert outcome_of(tmp_path / "run") == outcome_of(finished) and model.stat().st_mtime_ns == written
    assert ppal_cli(*command, "--rounds", 0).code == 0
    assert outcome_of(tmp_path / "run") == outcome_of(finished)


def test_a_changed_config_is_refused_with_the_difference(command, copied, finished):
    done = ppal_cli(*command, "--budget", 6, "--cfg-options", "optim_wrapper.optimizer.lr=0.1")
    assert done.code == 1
    assert "al.budget: 5 -> 6" in done.err and "optim_wrapper.optimizer.lr: 0.005 -> 0.1" in done.err
    assert (copied / "config.py").read_text() == (finished / "config.py").read_text()
    assert ppal_cli(*command, "--budget", 5, "--initial", 12).code == 0


def test_data_may_move_but_not_change(command, copied, scenes, tmp_path):
    moved = shutil.copytree(scenes, tmp_path / "moved")
    assert ppal_cli(*command, "--data", moved).code == 0
    shutil.copy(moved / "train/train-0001.png", moved / "train/train-0002.png")
    path = moved / "annotations/instances_val.json"
    content = json.loads(path.read_text())
    content["annotations"][0]["bbox"][2] -= 1
    path.write_text(json.dumps(content))
    done = ppal_cli(*command, "--data", moved)
    assert done.code == 1
    assert "pool images changed (file or labels): train-0002.png" in done.err
    assert "evaluation images changed (file or labels): val-0000.png" in done.err


def test_a_second_process_on_the_folder_is_refused(command, finished, tmp_path):
    first = victim.start(command, tmp_path / "log", signal_at=(*STEP, 5, SIGSTOP))
    while first.is_alive() and "Round 0" not in ((tmp_path / "log").read_text() if (tmp_path / "log").exists() else ""):
        time.sleep(0.05)
    second = ppal_cli(*command)
    while first.is_alive():
        os.kill(first.pid, SIGCONT)
        first.join(0.2)
    assert second.code == 1 and "in use by another run" in second.err
    assert outcome_of(tmp_path / "run") == outcome_of(finished)


def test_a_full_disk_loses_no_round(command, copied, finished, tmp_path):
    assert victim.finish([*command, "--rounds", 3], tmp_path / "log", largest_file=200_000) == 1
    output = (tmp_path / "log").read_text()
    assert "cannot write" in output and "resume.pth" in output and "Traceback" not in output
    assert not list(copied.glob("**/.partial-*"))
    assert ppal_cli(*command, "--rounds", 3).code == 0
    assert (
        outcome_of(copied)["rounds"][:2] == outcome_of(finished)["rounds"][:2]
        and len(outcome_of(copied)["rounds"]) == 4
    )


def test_a_truncated_checkpoint_is_named_and_can_be_trained_again(command, copied, finished):
    model = copied / "round-2/model.pth"
    model.write_bytes(model.read_bytes()[:50_000])
    done = ppal_cli(*command, "--rounds", 3)
    assert done.code == 1 and f"{model}: truncated" in done.err
    assert outcome_of(copied) == outcome_of(finished)
    model.unlink()
    assert ppal_cli(*command, "--rounds", 3).code == 0


def test_a_ledger_from_a_later_version_is_refused(command, copied):
    sqlite3.connect(copied / "ledger.sqlite").execute("PRAGMA user_version = 99").connection.close()
    assert "ledger format 99; upgrade ppal" in ppal_cli(*command).err
