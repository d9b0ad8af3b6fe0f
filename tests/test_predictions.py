import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import ppal
from ppal.predictions import Shards, shards, write_shard
from tests.support import random_pool

GOOD = dict(image_ids=["a", "b"], counts=[2, 0], labels=[0, 1], scores=[0.5, 1], num_classes=2)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (dict(scores=[0.5, np.nan]), r"scores must be finite, but scores\[1\] is nan"),
        (dict(scores=[0.5, 1.5]), "scores must lie in"),
        (dict(features=[[0, np.inf], [0, 0]]), r"features\[0, 1\] is inf"),
        (dict(features=[[0, 1e300], [0, 0]]), "features must be finite"),
        (dict(features=[[0, 1], [0]]), "features must be one rectangular array"),
        (dict(probs=[[np.nan, 0], [0, 1]]), "probs must be finite"),
        (dict(probs=np.zeros((2, 5))), "probs has 5 columns"),
        (dict(boxes=np.full((2, 4), -np.inf)), "boxes must be finite"),
        (dict(boxes=np.zeros((2, 5))), "boxes has shape"),
        (dict(image_columns={"embedding": [[np.nan], [0]]}), "embedding must be finite"),
        (dict(labels=[0, 2]), "labels must lie in"),
        (dict(labels=[0, 0.5]), "labels must hold whole numbers"),
        (dict(labels=["cat", "dog"]), "labels must hold numbers"),
        (dict(counts=[2, 1]), r"labels has shape \(2,\); expected \(3\)"),
        (dict(counts=[3, -1]), "counts must lie in"),
        (dict(image_ids=["a", "a"]), "repeated: a"),
        (dict(image_ids=[0.5, 1.5]), "strings or integers"),
        (dict(num_classes=0), "num_classes"),
    ],
)
def test_bad_columns_are_refused_by_name(change, cause):
    with pytest.raises(ppal.PpalError, match=cause):
        ppal.Predictions(**GOOD | change)


@pytest.mark.parametrize(
    ("probs", "kind"),
    [
        ([[0.9, 0.8], [0.1, 0.2]], "sigmoid"),
        ([[0.9, 0.1], [0.3, 0.7]], "softmax"),
        (np.eye(3)[:2], "softmax+background"),
    ],
)
def test_the_kind_of_probs_is_told_from_their_shape_and_sums(probs, kind):
    assert ppal.Predictions(**GOOD, probs=probs).probs_kind == kind


def test_tensors_are_taken_and_the_callers_arrays_stay_writable():
    scores = np.array([0.5, 1], np.float32)
    features = torch.ones(2, 3, dtype=torch.bfloat16, requires_grad=True)
    table = ppal.Predictions(**GOOD | dict(scores=scores, image_ids=torch.tensor([7, 2**40])), features=features)
    assert table.image_ids == [7, 2**40]
    assert table.features.tolist() == [[1] * 3] * 2
    assert scores.flags.writeable and not table.scores.flags.writeable


@given(st.lists(st.integers(0, 39), unique=True), st.integers(1, 40))
def test_shards_on_disk_give_the_rows_of_the_table(tmp_path_factory, rows, size):
    pool, folder = random_pool(), tmp_path_factory.mktemp("shards")
    paths = [folder / f"{start}.safetensors" for start in range(0, 40, size)]
    for path, start in zip(paths, range(0, 40, size), strict=True):
        write_shard(path, pool.take(np.arange(start, min(40, start + size))))
    taken = Shards(paths).take(np.array(rows, int))
    per_image = np.split(pool.features, np.cumsum(pool.counts))
    assert taken.image_ids == [f"image-{row}" for row in rows]
    assert taken.features.tolist() == [feature for row in rows for feature in per_image[row].tolist()]
    assert np.array_equal(taken["pyramid"], pool["pyramid"][rows])


def test_a_damaged_or_newer_shard_is_named(tmp_path, monkeypatch):
    path = tmp_path / "0.safetensors"
    with monkeypatch.context() as patch:
        patch.setattr(shards, "FORMAT_VERSION", 99)
        write_shard(path, random_pool())
    with pytest.raises(ppal.PpalError, match="format 99; upgrade"):
        Shards([path])
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(ppal.PpalError, match="is damaged"):
        Shards([path])


def test_the_package_and_its_help_import_nothing_slow():
    code = "import sys, ppal, ppal.cli; print({'numpy', 'torch', 'mmdet', 'mmengine'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
