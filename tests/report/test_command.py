"""`ppal report` on the folders that real commands leave."""

import json
import shutil

import pytest

from ppal.learners.engine.learner import EngineLearner
from tests.project.annotator import answer, succeeds, true_boxes
from tests.support import TINY, TINY_CLASSIFIER, ppal_cli

pytestmark = pytest.mark.slow

SHORT = "--cfg-options", "train_cfg.max_epochs=2", "al.min_epoch_steps=2"


def page_of(folder):
    succeeds("report", folder)
    return (folder / "report/index.html").read_text(encoding="utf-8")


def test_a_project_at_each_stage(scenes, tmp_path):
    work, images = tmp_path / "work", shutil.copytree(scenes / "train", tmp_path / "images")
    succeeds("project", "init", work, "--images", images, "--config", TINY, "--classes", ",".join("0123456789"), *SHORT)
    assert "Nothing has been picked" in page_of(work)
    succeeds("project", "next", work, "--budget", 10)
    assert page_of(work).count("no labels") == 6
    succeeds("project", "import", work, answer(work / "batches/batch-001", true_boxes(scenes), tmp_path / "a.json"))
    succeeds("project", "next", work, "--budget", 4, "--add-classes", "new")
    page = page_of(work)
    assert page.count("data:image/jpeg") == 10 and page.count("no labels") == 4 and "<rect" in page
    shutil.rmtree(images)
    assert "The images cannot be found" in page_of(work)


def test_a_run_that_has_not_finished_a_round_and_has_lost_its_images(digits, tmp_path, monkeypatch):
    def failing(*_):
        raise OSError("no space left")

    monkeypatch.setattr(EngineLearner, "fit", failing)
    data, folder = shutil.copytree(digits, tmp_path / "data"), tmp_path / "run"
    assert ppal_cli("run", TINY_CLASSIFIER, "--data", data, "--work-dir", folder).code == 1
    page = page_of(folder)
    assert "No round has been evaluated" in page and page.count("data:image/jpeg") == 6
    shutil.rmtree(data)
    assert "The images cannot be found" in page_of(folder)


def test_an_open_set_comparison_shares_the_evaluated_model_and_shows_precision(digits, tmp_path):
    amounts = "--initial", 8, "--budget", 10, "--rounds", 1, "--seeds", 1, "--known", "0,1,2"
    shown = succeeds(
        "compare", TINY_CLASSIFIER, "--data", digits, "--strategies", "eoal", "--work-dir", tmp_path, *amounts, *SHORT
    )
    assert "precision" in shown and 'class="unknown"' in page_of(tmp_path)
    first, second = (tmp_path / label / "seed-0/round-0/model.pth" for label in ("random", "eoal"))
    assert first.read_bytes() == second.read_bytes()


def test_a_detection_comparison_with_a_budget_in_boxes(scenes, tmp_path):
    amounts = "--budget", "20boxes", "--rounds", 1, "--seeds", 2
    shown = succeeds(
        "compare", TINY, "--data", scenes, "--strategies", "ppal", "--work-dir", tmp_path, *amounts, *SHORT
    )
    ppal = json.loads((tmp_path / "comparison.json").read_text())["strategies"]["ppal"]
    assert ppal["boxes"][1] - ppal["boxes"][0] >= 20 and ppal["gain_at_equal_boxes"]["seeds"] == 2
    assert "gain at equal boxes" in shown and "<rect" in page_of(tmp_path)
