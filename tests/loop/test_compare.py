import json
import shutil
import signal

import pytest

from ppal.errors import PpalError
from ppal.learners.engine.learner import EngineLearner
from ppal.loop import experiment
from ppal.loop.comparison import Comparison, compare
from ppal.loop.folder import locked
from tests.loop import victim
from tests.support import TINY_CLASSIFIER, outcome_of, ppal_cli, results_of

QUICK = {"al.rounds": 1, "al.min_epoch_steps": 2, "train_cfg.max_epochs": 2}


def command(name, digits, folder, *more):
    options = [f"{key}={value}" for key, value in QUICK.items()]
    return name, TINY_CLASSIFIER, "--data", digits, "--work-dir", folder, "--cfg-options", *options, *more


def summary_of(folder):
    return json.loads((folder / "comparison.json").read_text())


@pytest.fixture(scope="module")
def compared(digits, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    done = ppal_cli(*command("compare", digits, folder, "--strategies", "margin", "--seeds", 2))
    assert done.code == 0, done.err
    assert "With these seeds" in done.out and "needed" in done.out
    return folder


@pytest.fixture
def copied(compared, tmp_path):
    return shutil.copytree(compared, tmp_path / "copy")


@pytest.fixture
def trainings(monkeypatch):
    """The models that are trained, in order, as `label/seed-n/round-n`."""
    seen, fit = [], EngineLearner.fit

    def noted(self, training):
        seen.append("/".join(training.folder.parts[-3:]))
        fit(self, training)

    monkeypatch.setattr(EngineLearner, "fit", noted)
    return seen


def test_a_run_with_a_shared_first_model_is_the_run_that_it_would_be_alone(compared, digits, tmp_path):
    assert ppal_cli(*command("run", digits, tmp_path, "--strategy", "margin", "--seed", 1)).code == 0
    assert outcome_of(compared / "margin/seed-1") == outcome_of(tmp_path)
    assert "train" not in results_of(compared / "margin/seed-1")["rounds"][0]["seconds"]
    last = {
        label: [results_of(compared / label / f"seed-{seed}")["rounds"][1]["metrics"]["accuracy"] for seed in (0, 1)]
        for label in ("random", "margin")
    }
    summary = summary_of(compared)
    assert summary["version"] == 1 and list(summary["strategies"]) == ["random", "margin"]
    assert summary["strategies"]["margin"]["gain"]["mean"] == pytest.approx(
        (sum(last["margin"]) - sum(last["random"])) / 2
    )


def test_the_first_model_is_trained_once_for_each_recipe(digits, tmp_path, trainings):
    arms = {
        "tod": {},
        "learning-loss": {},
        "random, loss module": {"al.strategy": "random", "al.addons.learning-loss": {}},
        "larger start": {"al.strategy": "random", "al.initial": 24},
    }
    options = QUICK | {"al.data": digits, "al.rounds": 0}
    (summary,) = compare(Comparison(tmp_path, arms, [5], str(TINY_CLASSIFIER), options=options), jobs=1)
    assert sorted(trainings) == [f"{label}/seed-5/round-0" for label in ("larger start", "learning-loss", "tod")]
    assert (tmp_path / "tod/seed-5/round-0/snapshot.pth").exists()
    assert len(summary["strategies"]) == 5 and summary["strategies"]["larger start"]["images"] == [24]


@pytest.mark.slow
def test_a_chosen_initial_set_is_chosen_once(digits, tmp_path, trainings, monkeypatch):
    """The second choice would differ here, as it may on a GPU."""
    chosen, seeds = experiment.chosen_set, iter([1, 2])

    def unsteady(pool, classes, settings, *more):
        return chosen(pool, classes, settings.model_copy(update={"seed": next(seeds)}), *more)

    monkeypatch.setattr(experiment, "chosen_set", unsteady)
    options = QUICK | {"al.data": digits, "al.initial_strategy": "typiclust", "al.embedder": "test_resnet"}
    options["al.embedder_options"] = dict(pretrained=False, size=32)
    (summary,) = compare(Comparison(tmp_path, ["margin"], [0], str(TINY_CLASSIFIER), options=options), jobs=1)
    assert list(seeds) == [2] and len(trainings) == 3 and summary["first_round"] == 1
    assert results_of(tmp_path / "margin/seed-0")["initial"] == results_of(tmp_path / "random/seed-0")["initial"]
    assert (tmp_path / "embeddings").is_dir() and not list(tmp_path.glob("*/*/embeddings"))


def test_strategies_and_seeds_are_added_later_and_nothing_is_trained_twice(copied, digits, trainings):
    assert ppal_cli(*command("compare", digits, copied, "--strategies", "entropy", "--seeds", "1-2")).code == 0
    assert trainings == [
        "entropy/seed-1/round-1",
        "random/seed-2/round-0",
        "random/seed-2/round-1",
        "entropy/seed-2/round-1",
    ]
    seeds = {label: one["seeds"] for label, one in summary_of(copied)["strategies"].items()}
    assert seeds == {"random": [0, 1, 2], "margin": [0, 1], "entropy": [1, 2]}


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (("--strategies", "entropy, margni"), "margni: unknown strategy"),
        (("--strategies", "../margin"), "cannot name a strategy's folder"),
        (("--strategies", "entropy", "--seeds", "7,", "--budget", 6), "al.budget: 5 -> 6"),
        (("--strategies", "margin", "--metric", "AP"), "unknown metric 'AP'"),
        (("--jobs", 0), "--jobs must be at least 1"),
    ],
)
def test_a_fault_is_found_before_anything_is_written(copied, digits, more, message):
    before = {path: path.stat().st_mtime_ns for path in copied.rglob("*")}
    done = ppal_cli(*command("compare", digits, copied, *more))
    assert done.code == 1 and message in done.err and done.err.count("\n") == 1
    assert {path: path.stat().st_mtime_ns for path in copied.rglob("*")} == before


def test_a_folder_in_use_or_of_a_later_release_is_refused(copied, digits):
    again = command("compare", digits, copied, "--strategies", "random", "--seeds", 1)
    with locked(copied):
        assert "in use" in ppal_cli(*again).err
    (copied / "comparison.json").write_text(json.dumps(summary_of(copied) | {"version": 2}))
    assert "upgrade ppal" in ppal_cli(*again).err and "upgrade ppal" in ppal_cli("report", copied).err
    with pytest.raises(PpalError, match="holds a single run"):
        compare(Comparison(copied / "random/seed-0", [], [0]))


def test_a_failed_run_is_named_and_loses_no_other(copied, digits, monkeypatch):
    fit = EngineLearner.fit

    def failing(self, training):
        if training.folder.parent == copied / "margin/seed-0":
            raise RuntimeError("out of memory")
        fit(self, training)

    shutil.rmtree(copied / "margin")
    again = command("compare", digits, copied, "--strategies", "margin", "--seeds", 2)
    with monkeypatch.context() as patch:
        patch.setattr(EngineLearner, "fit", failing)
        done = ppal_cli(*again)
    assert done.code == 1 and "margin with seed 0" in done.err and "out of memory" in done.err
    assert summary_of(copied)["strategies"]["margin"]["seeds"] == [1]
    assert ppal_cli(*again).code == 0
    assert summary_of(copied)["strategies"]["margin"]["seeds"] == [0, 1]


def test_the_command_reports_a_comparison_and_a_run_without_running_their_configs(copied, tmp_path):
    for config in copied.glob("*/*/config.py"):
        config.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\n{config.read_text()}")
    assert ppal_cli("report", copied, "--metric", "balanced_accuracy").code == 0
    page = (copied / "report/index.html").read_text(encoding="utf-8")
    assert "last balanced_accuracy" in page and page.count("data:image/jpeg") == 2 * (6 + 5)
    assert ppal_cli("report", copied / "margin/seed-1", "--out", tmp_path / "out").code == 0
    page = (tmp_path / "out/index.html").read_text(encoding="utf-8")
    assert all(name in page for name in results_of(copied / "margin/seed-1")["rounds"][0]["picked"])
    assert not (tmp_path / "ran").exists()
    assert "is not the folder of" in ppal_cli("report", tmp_path / "out").err


@pytest.mark.slow
def test_a_killed_comparison_is_finished_by_workers_with_the_same_results(compared, digits, tmp_path):
    folder = tmp_path / "killed"
    again = command("compare", digits, folder, "--strategies", "margin", "--seeds", 2)
    kill = "ppal.learners.engine.learner", "EngineLearner.fit", 3, signal.SIGKILL
    assert victim.finish(again, tmp_path / "log", signal_at=kill) == -signal.SIGKILL
    assert [run["state"] for run in summary_of(folder)["runs"]] == ["finished"] + ["waiting"] * 3
    assert ppal_cli(*again, "--jobs", 2).code == 0
    assert summary_of(folder) == summary_of(compared)
    assert outcome_of(folder / "margin/seed-1") == outcome_of(compared / "margin/seed-1")
    assert "train" not in results_of(folder / "margin/seed-1")["rounds"][0]["seconds"]
