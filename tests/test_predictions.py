import subprocess
import sys
from copy import deepcopy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

import ppal
from ppal import strategies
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


def test_a_shard_reads_only_the_columns_and_rows_that_are_used(tmp_path):
    pool = random_pool(counts=[0, 30] * 50, width=400)
    features = pool.features.astype(np.float16)
    features[-1] = np.nan  # whatever reads this row fails
    pool.instance_columns["features"] = features
    write_shard(tmp_path / "0", pool)
    stored = Shards([tmp_path / "0"])
    [shard] = stored.shards()
    context = ppal.Context(np.random.default_rng(0))
    assert strategies.create("dcus").select(stored, 5, context).image_ids == ppal.select(pool, 5, "dcus").image_ids
    assert "features" in shard and "embedding" not in shard and "features" not in deepcopy(shard).only(["probs"])
    for rows in ([7, 2, 3, 51], [4, 0]):
        taken, expected = stored.take(np.array(rows)), pool.take(np.array(rows))
        assert taken.features.dtype == np.float32
        assert all(np.array_equal(taken[name], expected[name]) for name in [*pool.instance_columns, "pyramid"])
    for read in (lambda: shard.features, stored.whole, lambda: stored.take(np.array([99]))):
        with pytest.raises(ppal.PpalError, match="features must be finite"):
            read()


def test_a_shard_of_format_1_opens(tmp_path):
    header = '{"version": 1, "image_ids": ["a", 7], "num_classes": 2, "probs_kind": "sigmoid"}'
    columns = {"counts": [0, 2], "instance/labels": [1, 0], "instance/scores": [0.5, 0.25], "image/novelty": [3.0, 4.0]}
    save_file({name: np.array(column) for name, column in columns.items()}, tmp_path / "0", {"ppal": header})
    table = Shards([tmp_path / "0"]).whole()
    assert table.image_ids == ["a", 7] and table["novelty"].tolist() == [3, 4] and table.labels.tolist() == [1, 0]
    assert table.sum_per_image(table.scores).tolist() == [0, 0.75]


def test_shards_pass_over_files_with_no_images_and_allow_repeated_ids(tmp_path):
    paths, pool = [tmp_path / name for name in "abc"], random_pool()
    for path, table in zip(paths, [ppal.Predictions.empty([], 4), pool, pool], strict=True):
        write_shard(path, table)
    assert [len(shard) for shard in Shards(paths).shards()] == [40, 40]
    assert Shards(paths).whole().image_ids == pool.image_ids * 2
    assert Shards(paths).take(np.array([41, 1])).image_ids == ["image-1"] * 2
    assert "features" in Shards(paths).take(np.arange(0))
    assert len(Shards(paths[:1]).whole()) == 0


def test_a_large_table_is_read_in_views_that_add_up_to_it():
    pool = random_pool(images=9000, most=2, width=2)
    parts = list(pool.shards())
    joined = ppal.Predictions.concat(parts)
    assert len(parts) == 3 and all(len(part.scores) == part.counts.sum() for part in parts)
    assert joined.image_ids == pool.image_ids and np.shares_memory(parts[1].features, pool.features)
    assert all(np.array_equal(joined[name], pool[name]) for name in ("features", "pyramid"))
