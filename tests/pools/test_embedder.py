"""Pretrained embeddings and their cache."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.numpy import load_file, save_file

import ppal
from ppal import datasets
from ppal.learners import LearnerSettings
from ppal.learners.pretrained import Embedder, cache, embedder, pixels
from ppal.learners.ranks import Ranks
from ppal.progress import Progress


def make(folder, name="test_resnet", **options):
    options = dict(pretrained=False, size=32) | options
    return Embedder(LearnerSettings(embedder=name, embedder_options=options), folder, Ranks(), Progress())


def vectors(pool):
    return pool.take(np.arange(len(pool)))["pretrained"]


@pytest.fixture
def computed(monkeypatch):
    """The names of the images that go through a model."""
    names, squares = [], pixels.squares
    monkeypatch.setattr(pixels, "squares", lambda part, *rest: names.extend(part.names) or squares(part, *rest))
    monkeypatch.setattr(cache, "_FILE_IMAGES", 25)
    return names


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_vectors_are_those_of_the_timm_model(images, tmp_path, name):
    some = images.take(np.arange(5))
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=0, **({"img_size": 32} if name == "test_vit" else {})).eval()
    mean, std = (np.array(model.pretrained_cfg[key]) for key in ("mean", "std"))
    inputs = np.stack([(np.array(Image.open(path).convert("RGB")) / 255 - mean) / std for path in some.paths])
    expected = model(torch.tensor(inputs).float().permute(0, 3, 1, 2)).detach().numpy()
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    assert vectors(make(tmp_path, name).images(some)) == pytest.approx(expected, abs=0.01)


def test_each_image_is_embedded_once_in_any_subset_order_or_place(images, digits, tmp_path, computed, monkeypatch):
    rng, whole = np.random.default_rng(0), vectors(make(tmp_path / "apart").images(images))
    computed.clear()
    for size in (1, 30, 70, 120, 0):
        rows = rng.permutation(120)[:size]
        pool = make(tmp_path / "cache").images(images.take(rows))
        assert pool.image_ids == images.take(rows).names
        assert np.array_equal(np.concatenate([shard["pretrained"] for shard in pool.shards()]), whole[rows])
        assert np.array_equal(pool.take(np.arange(size)[::-2])["pretrained"], whole[rows[::-2]])
    assert sorted(computed) == sorted(images.names)

    moved = shutil.copytree(digits, tmp_path / "moved")
    Image.new("L", (32, 32), 99).save(moved / datasets.load(moved).train.images.paths[7])
    computed.clear()
    again = vectors(make(tmp_path / "cache").images(datasets.load(moved).train.images))
    assert computed == [images.names[7]] and np.flatnonzero((again != whole).any(1)).tolist() == [7]
    assert not np.array_equal(vectors(make(tmp_path / "cache", size=24).images(images)), whole)


def test_undecodable_images_are_passed_over_without_a_model(images, tmp_path, monkeypatch):
    (tmp_path / "bad.png").write_bytes(b"not an image")
    some = images.take(np.arange(4))
    some = replace(some, paths=[some.paths[0], str(tmp_path / "bad.png"), *some.paths[2:]])
    assert len(make(tmp_path).images(some.take(np.array([1])))) == 0
    first = make(tmp_path).images(some)
    assert first.image_ids == [images.names[row] for row in (0, 2, 3)]
    monkeypatch.setattr(embedder, "Network", None)
    assert np.array_equal(vectors(make(tmp_path).images(some)), vectors(first))


def test_an_interrupted_pass_is_taken_up_and_concurrent_runs_share_the_work(images, tmp_path, computed, monkeypatch):
    add = cache.VectorCache._add
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(cache.VectorCache, "_add", lambda *given: 1 / (len(computed) <= 50) and add(*given))
        make(tmp_path).images(images)
    computed.clear()
    with ThreadPoolExecutor(2) as threads:
        one, other = threads.map(lambda _: vectors(make(tmp_path).images(images)), range(2))
    assert computed == images.names[50:] and np.array_equal(one, other) and len(one) == 120


def test_crops_are_the_embeddings_of_the_cut_out_images(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (3, 40, 60, 3), np.uint8)

    def packed(array):
        names, sizes = list("abc")[: len(array)], np.tile(array.shape[2:0:-1], (len(array), 1))
        return datasets.Images(names, names, sizes, array.sum((1, 2, 3), np.int64), array)

    boxes = [[10.5, 4, 50, 19.2], [-9, -9, 99, 99], [70, 50, 70, 50]]
    table = ppal.Predictions(["c", "b", "a"], [2, 0, 1], [0] * 3, [1] * 3, boxes=boxes, num_classes=1)
    model = make(tmp_path)
    parts = noise[2:, 4:20, 10:50], noise[2:], noise[:1, 39:, 59:]
    expected = np.concatenate([vectors(model.images(packed(part))) for part in parts])
    assert model.crops(packed(noise), table) == pytest.approx(expected, abs=2e-3)
    assert model.crops(packed(noise), ppal.Predictions.empty(["a"], 1)).shape == (0, expected.shape[1])


def test_faults_are_named(images, tmp_path):
    some = images.take(np.arange(2))
    with pytest.raises(ppal.PpalError, match=r"unknown al\.embedder 'resnet19'"):
        make(tmp_path, "resnet19")
    with pytest.raises(ppal.PpalError, match=r"al\.embedder_options\.size=0"):
        make(tmp_path, size=0)
    with pytest.raises(ppal.PpalError, match="sise"):
        make(tmp_path, sise=3).images(some)
    [file] = make(tmp_path).images(some).paths
    save_file(load_file(file), tmp_path / "later", {"version": "3"})
    shutil.move(tmp_path / "later", file)
    with pytest.raises(ppal.PpalError, match="upgrade ppal"):
        make(tmp_path).images(some)
    file.write_bytes(b"cut short")
    with pytest.raises(ppal.PpalError, match="is damaged; delete it"):
        make(tmp_path).images(some)
