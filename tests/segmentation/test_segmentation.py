import shutil
from math import log
from signal import SIGKILL

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import entropy
from sklearn.metrics import accuracy_score, jaccard_score

from ppal import datasets
from ppal.learners.segmentation.model import pixel_loss
from ppal.learners.segmentation.pixels import pixel_mean
from ppal.predictions import Shards
from ppal.predictions.pools import on_images
from tests.loop import victim
from tests.support import TINY_SEGMENTER, outcome_of, ppal_cli, results_of


@pytest.fixture(scope="module")
def command(shapes):
    return ["run", TINY_SEGMENTER, "--data", shapes, "--strategy", "cod", "--semi-supervised", "--work-dir"]


@pytest.fixture(scope="module")
def cod_run(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cod")
    done = ppal_cli(*command, folder, "--cfg-options", "al.keep_predictions=True")
    assert done.code == 0, done.err
    return folder


def test_the_loss_against_its_formula():
    logits = torch.tensor([[0.7, 0.4, 0.5], [0.3, 0.6, 0.5]]).log()[None, :, None]
    assert pixel_loss(logits, torch.tensor([[[0, 1, 255]]])).item() == pytest.approx(-(log(0.7) + log(0.6)) / 2)
    assert pixel_loss(logits, torch.full((1, 1, 3), 255)).item() == 0
    balanced = -((log(0.7) + log(0.5)) / 2**0.5 + log(0.6)) / (2 / 2**0.5 + 1)
    assert pixel_loss(logits, torch.tensor([[[0, 1, 0]]]), balance=0.5).item() == pytest.approx(balanced)


def test_the_means_against_their_formulas():
    now, before = (torch.tensor(one).T[:, None] for one in ([[0.7, 0.2, 0.1], [1, 0, 0]], [[0.4, 0.5, 0.1], [1, 0, 0]]))
    assert pixel_mean("pixel_entropy", now, None).item() == pytest.approx(entropy([0.7, 0.2, 0.1]) / 2)
    assert pixel_mean("pixel_margin", now, None).item() == pytest.approx(0.5 / 2)
    assert pixel_mean("pixel_cod", now, before).item() == pytest.approx(0.09 / 2)
    assert pixel_mean("pixel_cod", now, None).item() == pytest.approx(0.46 / 2)


def test_miou_is_scikit_learns(cod_run, shapes):
    val = datasets.load(shapes).val
    table = on_images(Shards(sorted(cod_run.glob("round-2/predictions/evaluation/all/*"))), val.images.names)
    found = np.repeat(table.labels, table["runs"])
    true = np.concatenate([np.asarray(Image.open(shapes / "val/masks" / name)).ravel() for name in val.images.names])
    true, found = true[true != 255], found[true != 255]
    last = results_of(cod_run)["rounds"][2]
    assert last["metrics"]["mIoU"] == pytest.approx(jaccard_score(true, found, average="macro"))
    assert last["metrics"]["pixel_accuracy"] == pytest.approx(accuracy_score(true, found))
    assert list(last["per_class"].values()) == pytest.approx(jaccard_score(true, found, average=None))
    assert last["metrics"]["mIoU"] > 0.6


def test_the_pool_keeps_one_number_an_image_and_cod_compares_with_the_last_model(cod_run):
    first, second = (Shards(sorted(cod_run.glob(f"round-{n}/predictions/pool/*/*"))).whole() for n in (0, 1))
    assert list(second.image_columns) == ["digest", "pixel_cod"] and not len(second.labels)
    assert 0 < second["pixel_cod"].mean() < first["pixel_cod"].mean()
    assert results_of(cod_run)["rounds"][1]["picked"] == [
        second.image_ids[i] for i in np.argsort(-second["pixel_cod"])[:4]
    ]


def test_it_resumes_after_a_kill_and_after_the_data_has_moved(command, cod_run, shapes, tmp_path):
    moment = "ppal.learners.engine.hooks", "ProgressHook.after_train_iter", 36, SIGKILL
    assert victim.finish([*command, tmp_path / "run"], tmp_path / "log", moment) == -SIGKILL
    assert ppal_cli(*command, tmp_path / "run", "--data", shutil.copytree(shapes, tmp_path / "data")).code == 0
    assert outcome_of(tmp_path / "run") == outcome_of(cod_run)


def test_a_budget_in_boxes_is_refused(command, tmp_path):
    for flag in ("--budget", "--initial"):
        assert "no boxes" in ppal_cli(*command, tmp_path / "run", flag, "50boxes").err
