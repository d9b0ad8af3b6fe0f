"""What every strategy promises."""

from copy import deepcopy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ppal
from ppal import strategies
from ppal.predictions import Shards, write_shard
from tests.support import random_pool

NAMES = [*strategies.names(), "entropy+coreset", "random+ccms", "dcus+random", "d-freq+jaccard"]
every_strategy = pytest.mark.parametrize("name", NAMES)

POOLS = {
    "ordinary": random_pool(),
    "a classifier": random_pool(counts=[1] * 30, boxes=None, probs=np.random.default_rng(0).dirichlet([1] * 4, 30)),
    "a classifier of one class": random_pool(
        counts=[1] * 9, classes=1, boxes=None, probs=[[1]] * 9, probs_kind="softmax"
    ),
    "one class": random_pool(classes=1),
    "identical images": random_pool(
        counts=[2] * 30,
        labels=[0, 1] * 30,
        scores=[0.4, 0.7] * 30,
        probs=np.tile([0.4, 0.7, 0.1, 0.1], (60, 1)),
        features=np.tile(np.eye(2, 8), (30, 1)),
        image_columns={"pyramid": np.ones((30, 3, 8))},
    ),
    "no detections": random_pool(counts=[0] * 30),
    "no detections, as empty lists": random_pool(
        counts=[0] * 30, labels=[], scores=[], probs=[], boxes=[], features=[]
    ),
    "mostly empty": random_pool(counts=[0] * 27 + [3] * 3),
    "scores of 0 and 1": random_pool(counts=[2] * 30, scores=[0, 1] * 30, probs=np.eye(5)[[0, 4] * 30]),
    "scores of 0": random_pool(counts=[2] * 30, scores=[0] * 60),
    "zero features": random_pool(counts=[1] * 30, features=np.zeros((30, 8))),
    "huge features": random_pool(counts=[1] * 30, features=np.random.default_rng(0).normal(size=(30, 8)) * 1e30),
    "integer ids": random_pool(image_ids=range(2**40, 2**40 + 40)),
    "smaller than the budget": random_pool(images=3),
    "one image": random_pool(images=1),
    "no images": random_pool(images=0),
}


@every_strategy
@pytest.mark.parametrize("case", POOLS)
@pytest.mark.filterwarnings("error")
def test_picks_are_distinct_repeatable_explained_and_harmless(name, case):
    pool = POOLS[case]
    before = deepcopy(pool)
    picked = ppal.select(pool, 7, name, seed=3)
    assert len(picked.image_ids) == len(set(picked.image_ids)) == min(7, len(pool))
    assert set(picked.image_ids) <= set(pool.image_ids)
    assert ppal.select(pool, 7, name, seed=3).image_ids == picked.image_ids
    assert picked.scores or not len(pool)
    assert all(len(column) == len(picked) and np.isfinite(column).all() for column in picked.scores.values())
    assert pool.image_ids == before.image_ids
    assert all(np.array_equal(pool[column], before[column]) for column in ["pyramid", *before.instance_columns])


@every_strategy
@given(seed=st.integers(0, 2**32), images=st.integers(0, 30), budget=st.integers(0, 35))
def test_any_budget_gives_as_many_ids_as_there_are(name, seed, images, budget):
    pool = random_pool(seed, images)
    picked = ppal.select(pool, budget, name, seed, labelled=random_pool(seed + 1, 4), class_difficulty=[0, 0.2, 0.9, 1])
    assert len(set(picked.image_ids)) == len(picked) == min(budget, images)


@every_strategy
def test_shards_give_the_picks_of_the_whole_table(name, tmp_path):
    pool = random_pool(images=60)
    paths = [tmp_path / f"{index}.safetensors" for index in range(7)]
    for path, rows in zip(paths, np.array_split(np.arange(60), 7), strict=True):
        write_shard(path, pool.take(rows))
    streamed = strategies.create(name).select(Shards(paths), 6, ppal.Context(np.random.default_rng(5)))
    assert streamed.image_ids == ppal.select(pool, 6, name, seed=5).image_ids


@every_strategy
def test_costs_never_exceed_the_budget(name):
    pool, costs = random_pool(images=80), np.random.default_rng(0).integers(1, 6, 80)
    spent = sum(costs[pool.image_ids.index(image)] for image in ppal.select(pool, 40, name, costs=costs).image_ids)
    assert 25 <= spent <= 40


@pytest.mark.parametrize(
    "name", ["random", "entropy", "margin", "ppal", "ccms", "jaccard", "global", "coreset", "badge", "auto", "pal"]
)
def test_ties_fall_by_seed(name):
    picks = {tuple(ppal.select(POOLS["identical images"], 5, name, seed).image_ids[1:]) for seed in range(6)}
    assert len({image for one in picks for image in one}) > 10
    assert len(picks) == 6


@pytest.mark.parametrize("seed", range(5))
def test_ppal_takes_one_image_from_each_group_of_near_duplicates(seed):
    rng = np.random.default_rng(seed)
    originals = random_pool(seed, counts=[5] * 12, width=32, scores=rng.uniform(0.2, 0.8, 60))
    groups = rng.permutation(np.repeat(np.arange(12), 4))
    copies = originals.take(groups)
    features = copies.features + rng.normal(scale=0.02, size=copies.features.shape)
    pool = ppal.Predictions(range(48), copies.counts, copies.labels, copies.scores, features=features, num_classes=4)
    assert sorted(groups[ppal.select(pool, 12, "ppal", seed).image_ids]) == list(range(12))
    assert len(set(groups[ppal.select(pool, 12, "dcus", seed).image_ids])) == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (dict(strategy="ppall"), "unknown strategy 'ppall' .did you mean 'ppal'"),
        (dict(strategy="ccms+dcus"), "unknown scorer 'ccms'"),
        (dict(budget=-1), "budget must be"),
        (dict(budget=2.5), "budget must be"),
        (dict(class_difficulty=[0, np.nan, 0, 0]), "class_difficulty must be finite"),
        (dict(class_difficulty=[0.5]), "class_difficulty has shape"),
        (dict(costs=[np.inf] * 40), "costs must be finite"),
        (dict(costs=[0] * 40), "costs must be positive"),
        (dict(options={"ccms": {"step": 0}}), "bad options for ccms"),
        (dict(options={"expansion": 0.5}), "expansion must be"),
        (dict(pool=random_pool(features=None)), "'features' is needed"),
        (dict(pool=random_pool(counts=[1] * 200_001), strategy="ccms"), "put a scorer first"),
        (dict(strategy="vote-entropy", pool=random_pool(instance_columns=None)), "needs a committee"),
        (dict(strategy="bald", pool=random_pool(instance_columns=None)), "'dropout_probs' is needed"),
        (dict(strategy="cod", previous=random_pool(images=3)), "lack the images image-3, "),
        (dict(strategy="margin", options={"margin": {"reduce": "median"}}), "unknown reduction"),
        (dict(strategy="coreset", labelled=random_pool(width=3)), "width 3"),
    ],
)
def test_bad_arguments_are_refused_by_name(arguments, cause):
    with pytest.raises(ppal.PpalError, match=cause):
        ppal.select(**dict(pool=random_pool(), budget=5, strategy="ppal") | arguments)


def test_a_faulty_stage_is_caught():
    class NotANumber(ppal.Scorer):
        def score(self, shard, context):
            return np.full(len(shard), np.nan)

    class Repeats(ppal.Selector):
        def select(self, candidates, count, context):
            return ppal.Picks(np.zeros(count, int))

    with pytest.raises(ppal.PpalError, match="score must be finite"):
        ppal.select(random_pool(), 5, ppal.Strategy(NotANumber()))
    with pytest.raises(ppal.PpalError, match="picked an image twice"):
        ppal.select(random_pool(), 5, ppal.Strategy(selector=Repeats()))
