"""First batches from end to end: training, the cache, edge cases, kills and ranks."""

import json
import os
import signal
import socket
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import ppal
from ppal import datasets
from ppal.learners.engine.checkpoints import read_checkpoint
from ppal.learners.engine.configs import read_config
from ppal.learners.pretext import base, study
from ppal.learners.pretext.options import OPTIONS
from ppal.loop.first_batch import NAMES, check_initial
from ppal.loop.settings import Settings
from tests.pools.victim import first_batch, tiny
from tests.support import ROOT, ppal_cli, results_of


@pytest.fixture
def losses(monkeypatch):
    """The loss of each training step, by pretext."""
    seen = {}

    def record(self, runner, outputs, **_):
        seen.setdefault(type(runner.model).__name__.lower(), []).append(outputs["loss"].item())

    monkeypatch.setattr(base._PretextHook, "after_train_iter", record)
    return seen


def same_weights(one, other):
    files = [sorted(folder.glob("*/model.pth")) for folder in (one, other)]
    assert files[0]
    pairs = ([read_checkpoint(file)["state_dict"] for file in pair] for pair in zip(*files, strict=True))
    return all(torch.equal(a[key], b[key]) for a, b in pairs for key in a)


@pytest.mark.parametrize("name", ["simclr", "vae", "rotation", "inpainting", "scan", "deepcluster"])
def test_the_loss_falls_and_the_outcome_is_not_constant(images, tmp_path, losses, name):
    own = dict(
        simclr=dict(width=8, batch_size=32, lr=0.003),
        scan=dict(head_steps=60),
        deepcluster=dict(alternations=1),  # new clusters raise the loss again
    )
    options = dict(steps=50, lr=0.01) | own.get(name, {})
    if name == "simclr":  # a small crop of a digit says too little for so short a training: give each image a colour
        colours = np.random.default_rng(0).integers(0, 256, (120, 1, 1, 3), np.uint8)
        images = replace(images, pixels=np.tile(colours, (1, 32, 32, 1)))
    table, picks = first_batch(images, tiny(name, **options), tmp_path)
    early, late = np.mean(losses[name][:5]), np.mean(losses[name][-10:])
    assert late < (early - 0.3 if name == "scan" else 0.9 * early)  # SCAN's is negative
    assert table.image_ids == images.names and len(set(picks.image_ids)) == 10
    if "loss" in table:
        assert len(np.unique(table["loss"])) > 110 and table["loss"].std() > 0.02 * table["loss"].mean()
        assert picks.scores[name] == pytest.approx(np.sort(table["loss"])[::-1][:10])
    else:
        assert sorted(np.bincount(table["cluster"][images.named(picks.image_ids)])) == [2, 2, 3, 3]


def test_results_are_cached_by_images_options_and_seed(images, tmp_path, losses, monkeypatch):
    def steps_taken(settings, pool=images):
        losses.clear()
        first_batch(pool, settings, tmp_path)
        return {name: len(values) for name, values in losses.items()}

    assert steps_taken(tiny("simclr")) == {"simclr": 6}
    assert steps_taken(tiny("kmeans", clusters=3)) == {}
    assert steps_taken(tiny("scan")) == {"scan": 6}
    with monkeypatch.context() as patch:
        patch.setattr(study, "squares", None)
        patch.setattr(study, "in_full_batches", None)
        assert not any(steps_taken(tiny(name)) for name in ("simclr", "kmeans", "scan"))
    assert steps_taken(tiny("vae")) and not steps_taken(tiny("vae"))
    assert steps_taken(tiny("vae", seed=1)) and steps_taken(tiny("vae", lr=0.001))
    assert steps_taken(tiny("vae"), replace(images, digests=images.digests + (np.arange(120) == 5)))


@pytest.mark.parametrize("name", ["vae", "kmeans"])
def test_names_and_order_change_nothing(images, tmp_path, name):
    order = np.random.default_rng(0).permutation(120)
    renamed = replace(images.take(order), names=[f"{row % 3}/{row}.png" for row in range(120)])
    one, other = (
        first_batch(pool, tiny(name, sample=50), tmp_path / key)[0] for key, pool in dict(a=images, b=renamed).items()
    )
    assert all(np.array_equal(one[column][order], other[column]) for column in one.image_columns)


@pytest.mark.parametrize("name", NAMES[1:])
def test_copies_undecodable_images_and_fewer_images_than_clusters(scenes, tmp_path, name):
    pool = datasets.load(scenes).train.images.take(np.array([0, 1, 2, 0, 1, 3, 0]))
    (tmp_path / "bad.png").write_bytes(b"not an image")
    pool = replace(pool, names=list("abcdefg"), paths=[*pool.paths[:5], str(tmp_path / "bad.png"), pool.paths[6]])
    table, picks = first_batch(pool, tiny(name), tmp_path, count=7, classes=20)
    assert table.image_ids == sorted(picks.image_ids) == list("abcdeg")
    assert len({pool.paths[row] for row in pool.named(picks.image_ids[:3])}) == 3


@pytest.mark.parametrize("name", ["simclr", "scan", "deepcluster"])
def test_one_image_of_one_class(images, tmp_path, name):
    assert first_batch(images.take(np.array([3])), tiny(name), tmp_path, classes=1)[1].image_ids == [images.names[3]]


def test_random_decodes_nothing_and_a_pool_with_nothing_to_decode_is_named(images, tmp_path):
    (tmp_path / "bad.png").write_bytes(b"not an image")
    pool = replace(images, paths=[str(tmp_path / "bad.png")] * 120)
    expected = ppal.select(ppal.Predictions.empty(images.names, 4), 10, "random")
    assert first_batch(pool, tiny("random"), tmp_path)[1].image_ids == expected.image_ids
    for name in ("vae", "herding"):
        with pytest.raises(ppal.PpalError, match=r"can be decoded.*bad\.png"):
            first_batch(pool, tiny(name), tmp_path)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (tiny("simcrl"), "unknown initial strategy 'simcrl' .did you mean 'simclr'"),
        (tiny("random", steps=3), "random has no options"),
        (tiny("vae", clusters=3), r"unknown al\.initial_options setting 'clusters'"),
        (tiny("vae", size=40), r"al\.initial_options\.size=40"),
        (tiny("scan", clusters=0), r"al\.initial_options\.clusters=0"),
        (tiny("simclr", size=256, sample=500_000), "may be at most 21845"),
        (tiny("herding", steps=3), "bad options for herding"),
        (tiny("typiclust").model_copy(update={"embedder": "resnet19"}), r"unknown al\.embedder"),
    ],
)
def test_bad_settings_are_refused_at_once(settings, cause):
    with pytest.raises(ppal.PpalError, match=cause):
        check_initial(settings)


@pytest.mark.parametrize(("name", "stop"), [("deepcluster", 4), ("simclr", 3), ("scan", 9)])
def test_interrupted_training_gives_the_same_model(images, tmp_path, monkeypatch, name, stop):
    settings = tiny(name, **({"alternations": 2} if name == "deepcluster" else {}))
    settings, steps = settings.model_copy(update={"checkpoint_seconds": 0}), []
    undisturbed = first_batch(images, settings, tmp_path / "whole")[1]

    def step(self, runner, **_):
        steps.append(runner.iter)
        if len(steps) == stop + 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(base._PretextHook, "after_train_iter", step)
    with pytest.raises(KeyboardInterrupt):
        first_batch(images, settings, tmp_path / "cut")
    assert first_batch(images, settings, tmp_path / "cut")[1].image_ids == undisturbed.image_ids
    assert len(steps) == (13 if name == "scan" else 7), "only the interrupted step is taken twice"
    assert same_weights(tmp_path / "whole", tmp_path / "cut")


@pytest.mark.parametrize(
    ("name", "amounts"),
    [
        ("cifar10", ("10%", 5000)),
        ("cifar100", ("10%", 5000)),
        ("tiny-imagenet", ("10%", 10000)),
        ("mnist", ("0.1%", 60)),
    ],
)
def test_the_protocols_have_the_published_amounts(name, amounts):
    config = read_config(f"ppal::initial/{name}.py")
    settings = Settings.parse("al", config.al)
    assert (settings.initial, settings.budget, settings.rounds, settings.warm_start) == (*amounts, 5, False)
    assert config.model.backbone == "resnet18" and not config.model.pretrained


def test_a_protocol_runs_shortened_from_the_batch_that_the_pretext_picks(digits, images, tmp_path):
    settings = tiny("vae").model_copy(update={"flip": False})
    options = [f"al.initial_options.{key}={value}" for key, value in settings.initial_options.items()]
    options += ["train_cfg.max_epochs=1", "al.min_epoch_steps=1", "model.size=8", "val_dataloader.num_workers=0"]
    options += ["train_dataloader.num_workers=0", "optim_wrapper.optimizer.lr=0.001"]
    arguments = [
        "--data",
        digits,
        "--initial-strategy",
        "vae",
        "--initial",
        10,
        "--rounds",
        0,
        "--work-dir",
        tmp_path / "run",
    ]
    done = ppal_cli("run", "ppal::initial/mnist.py", *arguments, "--cfg-options", *options)
    assert done.code == 0, done.err
    assert sorted(results_of(tmp_path / "run")["initial"]) == sorted(
        first_batch(images, settings, tmp_path)[1].image_ids
    )


def on_two_ranks(*arguments, **variables):
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    variables |= {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "OMP_NUM_THREADS": "1"}
    return subprocess.run(
        [*command, "-m", "tests.pools.victim", *map(str, arguments)],
        env=os.environ | variables,
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=600,
    )


@pytest.mark.slow
def test_two_ranks_agree_and_resume_after_a_kill(digits, images, tmp_path):
    names = ["deepcluster", *(name for name in OPTIONS if name != "deepcluster"), "herding"]
    killed = on_two_ranks(digits, tmp_path / "cut", *names, KILL_AT_STEP="3")
    assert signal.SIGKILL.name in killed.stderr and list(tmp_path.glob("cut/deepcluster-*/resume.pth"))
    for folder in ("cut", "whole"):
        done = on_two_ranks(digits, tmp_path / folder, *names)
        assert done.returncode == 0, done.stderr
    assert same_weights(tmp_path / "whole", tmp_path / "cut")
    for name in names:
        picks = [json.loads(file.read_text()) for file in tmp_path.glob(f"*/{name}-?.json")]
        assert picks == [first_batch(images, tiny(name), tmp_path / "whole")[1].image_ids] * 4
