"""Classification through the loop."""

import csv
import shutil
from signal import SIGKILL

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from torchvision.transforms.functional import normalize, to_tensor

from ppal import datasets
from ppal.learners.classification.model import Backbone
from ppal.learners.engine.checkpoints import read_checkpoint
from ppal.learners.engine.configs import read_config
from tests.loop import victim
from tests.support import TINY, TINY_CLASSIFIER, outcome_of, ppal_cli, results_of


@pytest.fixture
def run(digits, tmp_path):
    def run(*arguments, name="run", data=digits, config=TINY_CLASSIFIER):
        done = ppal_cli("run", config, "--data", data, "--work-dir", tmp_path / name, *arguments)
        assert done.code == 0, done.err
        return outcome_of(tmp_path / name)

    return run


def test_accuracy_is_that_of_the_saved_weights_in_plain_timm(run, digits, tmp_path):
    first = run("--rounds", 0, "--initial", "100%", "--cfg-options", "al.precision=float32", "train_cfg.max_epochs=9")[
        "rounds"
    ][0]
    section = read_config(str(TINY_CLASSIFIER)).model
    model = timm.create_model(section.backbone, num_classes=10, **section.options).eval()
    weights = read_checkpoint(tmp_path / "run/round-0/model.pth")["state_dict"]
    model.load_state_dict(
        {key.removeprefix("network.").removeprefix("backbone.net."): value for key, value in weights.items()}
    )
    files = sorted(digits.glob("val/*/*.png"))
    images = normalize(
        torch.stack([to_tensor(Image.open(f).convert("RGB")) for f in files]),
        *map(model.default_cfg.get, ("mean", "std")),
    )
    truth, guesses = [int(file.parent.name) for file in files], model(images).argmax(1)
    expected = {
        "accuracy": accuracy_score(truth, guesses),
        "balanced_accuracy": balanced_accuracy_score(truth, guesses),
    }
    assert first["metrics"] == pytest.approx(expected) and expected["accuracy"] > 0.25
    assert first["class_difficulty"]["0"] < first["class_difficulty"]["9"]


@pytest.mark.parametrize("arguments", [["--strategy", "vaal"], ["--strategy", "cod", "--semi-supervised"]])
def test_scrambling_the_hidden_labels_changes_no_pick(run, digits, tmp_path, arguments):
    files = sorted(digits.glob("train/*/*.png"))

    def picks(name, label):
        with (tmp_path / f"{name}.csv").open("w") as table:
            csv.writer(table).writerows([("path", "label"), *((file, label(file)) for file in files)])
        return run(*arguments, "--rounds", 1, "--val-data", digits, name=name, data=tmp_path / f"{name}.csv")

    honest = picks("honest", lambda file: file.parent.name)
    hidden = [file for file in files if str(file) not in honest["initial"]]
    swapped = dict(zip(hidden, np.random.default_rng(0).permutation(hidden), strict=True))
    scrambled = picks("scrambled", lambda file: swapped.get(file, file).parent.name)
    assert scrambled["rounds"][0] == honest["rounds"][0]
    assert scrambled["rounds"][1]["class_difficulty"] != honest["rounds"][1]["class_difficulty"]


@pytest.mark.parametrize(
    "arguments",
    [["--strategy", "tod", "--semi-supervised"], ["--strategy", "vote-entropy"], ["--strategy", "bald", "--frozen"]],
)
def test_a_killed_run_resumes(run, digits, tmp_path, arguments):
    command = "run", TINY_CLASSIFIER, "--data", digits, "--work-dir", tmp_path / "killed", *arguments
    for where in (
        ("ppal.learners.engine.hooks", "FiniteLossHook.after_train_iter", 15),
        ("ppal.loop.store", "write_shard", 6),
    ):
        assert victim.finish(command, tmp_path / "log", signal_at=(*where, SIGKILL)) == -SIGKILL
    assert run(*arguments, name="killed") == run(*arguments)


def test_cod_carries_the_weights_and_the_teachers_step_count_over(run, tmp_path):
    run("--strategy", "cod", "--semi-supervised")
    assert read_checkpoint(tmp_path / "run/round-2/model.pth")["state_dict"]["addons.semi-supervised.steps"] == 3 * 18


def test_a_frozen_model_embeds_each_image_once(run, digits, tmp_path, monkeypatch):
    seen, forward = [], Backbone.forward
    monkeypatch.setattr(Backbone, "forward", lambda self, images: seen.append(len(images)) or forward(self, images))
    options = "--frozen", "--cfg-options", f"al.embedding_cache={tmp_path / 'cache'}"
    first = run(*options)
    assert sum(seen) == 8 + 120 + 450  # a trial, the pool and the evaluation
    assert run(*options, name="again") == first and sum(seen) == 2 * 8 + 120 + 450

    changed = shutil.copytree(digits, tmp_path / "changed")
    Image.new("L", (32, 32)).save(next(changed.glob("train/0/*.png")))
    run(*options, name="other", data=changed)
    assert sum(seen) == 3 * 8 + 120 + 450 + 1


def test_only_a_random_subset_is_scored(run):
    rounds = run("--strategy", "ccms", "--cfg-options", "al.subset=30")["rounds"]
    assert [sum(scores["cluster_size"] for scores in one["scores"]) for one in rounds] == [30, 30, 0]


@pytest.mark.parametrize(
    ("name", "amounts", "weight"),
    [
        ("learning-loss", (1000, 1000, 9, 10000), None),
        ("tod-cifar10", ("10%", "5%", 6, 25000), 0.02),
        ("tod-cifar100", ("10%", "5%", 6, 25000), 0.05),
    ],
)
def test_the_cifar_protocols_run_shortened(run, name, amounts, weight):
    path = f"ppal::cifar/{name}.py"
    al = read_config(path).al
    assert (al.initial, al.budget, al.rounds, al.subset) == amounts
    assert al.get("addons", {}).get("semi-supervised", {}).get("weight") == weight
    shorter = (
        "train_cfg.max_epochs=1",
        "train_dataloader.batch_size=4",
        "model.size=8",
        "optim_wrapper.optimizer.lr=0.001",
    )
    results = run("--initial", 8, "--budget", 2, "--rounds", 1, "--cfg-options", *shorter, config=path)
    assert [one["images"] for one in results["rounds"]] == [8, 10]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (
            "--strategy bald --cfg-options model.dropout=0",
            "bald needs dropout passes, from a classifier with model.dropout",
        ),
        ("--model resnet1", "unknown model 'resnet1'"),
        ("--detector atss", "--detector does not apply"),
        ("--cfg-options model.dropuot=0.1", "did you mean 'dropout'"),
        ("--cfg-options model.num_classes=3", "num_classes=3"),
        ("--cfg-options al.addons.teacher.weight=1", "unknown add-on 'teacher'"),
        ("--cfg-options al.addons.vaal.size=1", "bad options for the add-on vaal"),
        ("--cfg-options al.subset=3", "smaller than the budget"),
    ],
)
def test_refused_before_training(digits, tmp_path, arguments, cause):
    done = ppal_cli("run", TINY_CLASSIFIER, "--data", digits, "--work-dir", tmp_path / "run", *arguments.split())
    assert done.code == 1 and cause in done.err and not (tmp_path / "run").exists()


def test_configs_and_flags_of_the_other_task_are_refused(digits, scenes, tmp_path):
    for arguments, cause in (
        ([TINY, "--data", digits], "the config builds a ATSS"),
        ([TINY_CLASSIFIER, "--data", scenes], "the config builds a classifier"),
        ([TINY, "--data", scenes, "--frozen"], "use --detector"),
        ([TINY, "--data", scenes, "--semi-supervised"], "trains with classification or segmentation, not detection"),
        ([TINY, "--data", scenes, "--val-data", digits], "is for classification"),
    ):
        assert cause in ppal_cli("run", *arguments, "--work-dir", tmp_path).err


@pytest.mark.slow
def test_the_demo(tmp_path):
    assert ppal_cli("demo", "--task", "classification", "--work-dir", tmp_path).code == 0
    accuracy = [one["metrics"]["accuracy"] for one in results_of(tmp_path)["rounds"]]
    assert accuracy[-1] > accuracy[0] + 0.2
    assert min(Image.open(tmp_path / name).height for name in ("picks.png", "learning-curve.png")) > 100
    assert np.bincount(datasets.load(tmp_path / "images").train.labels)[9] < 30


@pytest.mark.parametrize(("name", "size"), [("test_convnext", 96), ("test_vit", 160)])
def test_other_timm_models_with_the_default_recipe(digits, tmp_path, name, size):
    arguments = "--model", name, "--strategy", "learning-loss+badge", "--initial", 8, "--budget", 2, "--rounds", 1
    brief = "model.pretrained=False", "train_cfg.max_epochs=1", "al.min_epoch_steps=1", "al.subset=20"
    done = ppal_cli("run", "--data", digits, *arguments, "--work-dir", tmp_path, "--cfg-options", *brief)
    assert done.code == 0, done.err
    assert f"{name} at {size} pixels" in done.out and results_of(tmp_path)["rounds"][1]["images"] == 10
