"""Every cell of `ppal strategies`, through the real loop."""

import json

import pytest

from ppal import strategies
from tests.support import TINY, TINY_CLASSIFIER, TINY_EMBEDDER, TINY_SEGMENTER, ppal_cli, results_of

MATRIX = json.loads(ppal_cli("strategies", "--json").out)
CHAINS = ["margin+coreset", "cod+ccms"]


def test_the_matrix():
    assert list(MATRIX) == strategies.names()
    assert {name for name, tasks in MATRIX.items() if "detection" not in tasks} == {"bald", "dbal", "eoal", "vaal"}
    assert all("segmentation" in MATRIX[name] for name in ("random", "entropy", "margin", "coreset", "cod", "auto"))
    assert {name for name, tasks in MATRIX.items() if "classification" not in tasks} == {"pal"}
    assert "learning-loss" in ppal_cli("strategies").out


@pytest.mark.parametrize("name", [*MATRIX, *CHAINS])
@pytest.mark.parametrize("task", ["detection", "classification", "segmentation"])
def test_each_strategy_picks_or_is_refused_before_training(scenes, digits, shapes, finished, tmp_path, task, name):
    needs = [stage.needs for stage in strategies.create(name, task=task).stages.values()]
    arguments = [TINY_CLASSIFIER, "--data", digits, "--cfg-options"]
    if task == "segmentation":
        arguments = [TINY_SEGMENTER, "--data", shapes, "--budget", 5, "--cfg-options", "train_cfg.max_epochs=1"]
    if task == "detection":
        arguments = [TINY, "--data", scenes, "--cfg-options", "train_cfg.max_epochs=2"]
        if not any(need.addons or need.versus for need in needs):  # the plain model will do, and there is one
            arguments += ["al.min_epoch_steps=1", f"al.checkpoint={finished}/round-0/model.pth"]
    arguments += [*TINY_EMBEDDER, f"al.embedding_cache={tmp_path.parent}/cache"]
    rounds = 2 if any(need.versus == "previous" for need in needs) else 1
    done = ppal_cli("run", *arguments, "--strategy", name, "--rounds", rounds, "--work-dir", tmp_path / "run")
    if any(task not in MATRIX[part] for part in name.split("+")):
        assert done.code == 1 and " needs " in done.err and f"which {task} cannot supply" in done.err
        assert not (tmp_path / "run").exists()
        return
    assert done.code == 0, done.err
    results = results_of(tmp_path / "run")
    picks = [image for one in results["rounds"] for image in one["picked"]]
    assert len(set(picks) - set(results["initial"])) == 5 * rounds
    assert all(next(iter(scores.values())) != 0 for scores in results["rounds"][-2]["scores"][:1])
    assert task != "detection" or results["initial"] == results_of(finished)["initial"]
    assert not list(tmp_path.glob("**/*.safetensors"))
