"""`fill-gaps`, and `auto`."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import ppal
from ppal import strategies
from ppal.arrays import spans
from ppal.predictions import Shards, write_shard
from ppal.strategies.gaps import cover_in_cells
from tests.support import classified, random_pool, table_of


def vectors_by_formula(views):
    """`views` holds (share, the pool's vectors, the labelled images')."""
    sides = [[], []]
    for share, *both in views:
        for side, vectors in zip(sides, both, strict=True):
            centred = vectors - both[0].mean(0)
            side.append(share**0.5 * centred / np.linalg.norm(centred, axis=1, keepdims=True))
    return [np.hstack(side) for side in sides]


def greedy_by_formula(points, known, worth, count):
    def coverage(rows):
        centres = np.vstack([known, points[rows]])
        return worth @ np.exp(-cdist(points, centres, "sqeuclidean")).max(1, initial=0) / worth.sum()

    picks, gains = [], []
    for _ in range(count):
        values = {row: coverage([*picks, row]) - coverage(picks) for row in range(len(points)) if row not in picks}
        picks.append(max(values, key=values.get))
        gains.append(values[picks[-1]])
    return picks, gains


def mean_features(table):
    weights = [table.scores[span].astype(float) ** 2 for span in spans(table.counts)]
    return np.array([w @ table.features[s] / (w.sum() or 1) for w, s in zip(weights, spans(table.counts), strict=True)])


def with_embedding(seed, images):
    embedding = np.random.default_rng([seed, 9]).normal(size=(images, 5))
    return random_pool(seed, images, image_ids=range(images), image_columns={"embedding": embedding})


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("has_labels", [True, False])
def test_detection_follows_the_formula(seed, has_labels):
    pool, labelled = with_embedding(seed, 150), with_embedding(seed + 10, 9)  # the last two are out for labelling
    truth = table_of([[(label, 1, [0]) for label in (0, 0, 0, 1)[: 1 + row % 4]] for row in range(7)], classes=4)
    seen = np.array([(pool.scores[pool.labels == label].astype(float) ** 2).sum() for label in range(4)])
    expected = 8 * seen / 150
    if has_labels:
        expected = np.bincount(truth.labels, minlength=4) + 8 * truth.counts.mean() * seen / seen.sum()
    rarity = 1 / (5 + expected)
    rarity /= np.average(rarity, weights=seen)
    worth = []
    for span in spans(pool.counts):
        scores = pool.scores[span].astype(float)
        weights = np.append(scores**2, 0.01)
        doubt, rare = (np.average([*of, 1], weights=weights) for of in (1 - scores, rarity[pool.labels[span]]))
        worth.append(doubt * rare * weights.sum() ** 0.5)
    views = (0.7, pool["embedding"], labelled["embedding"]), (0.3, mean_features(pool), mean_features(labelled))
    points, known = vectors_by_formula(views)
    picks, gains = greedy_by_formula(points, known[: 9 * has_labels], np.array(worth), 8)

    picked = ppal.select(pool, 8, **dict(labelled=labelled, truth=truth) if has_labels else {})
    assert picked.image_ids == picks
    np.testing.assert_allclose(picked.scores["coverage_gain"], gains, rtol=1e-3)
    product = picked.scores["uncertainty"] * picked.scores["rarity"] * picked.scores["content"]
    np.testing.assert_allclose(product, np.array(worth)[picks], rtol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_classification_follows_the_formula(seed):
    rng = np.random.default_rng(seed)
    pool, labelled = (
        classified(
            rng.dirichlet([2, 1.5, 0.4], size),
            rng.normal(size=(size, 4)),
            image_columns={"pyramid": rng.normal(size=(size, 3, 6))},
        )
        for size in (140, 10)
    )
    ranked = np.sort(pool.probs)
    truth, seen = table_of([[(row % 2, 1, [0])] for row in range(10)]), np.bincount(pool.labels, pool.scores**2)
    rarity = 1 / (5 + np.array([5, 5, 0]) + 8 * seen / seen.sum())
    levels = [table["pyramid"][:, 1] for table in (pool, labelled)]
    views = [(1, *(level / np.linalg.norm(level, axis=1, keepdims=True) for level in levels))]
    worth = (1 - ranked[:, -1] + ranked[:, -2]) * rarity[pool.labels]
    picks, gains = greedy_by_formula(*vectors_by_formula(views), worth, 8)
    picked = ppal.select(pool, 8, labelled=labelled, truth=truth)
    assert picked.image_ids == picks
    np.testing.assert_allclose(picked.scores["coverage_gain"], gains, rtol=1e-3)


def in_groups_of_twins(rng, groups, size):
    """One box an image, with nothing but labels, scores and features. Row r is in the group r % groups."""
    features = np.tile(rng.normal(size=(groups, 32)), (size, 1)) + rng.normal(scale=0.02, size=(groups * size, 32))
    return table_of([[(0, 0.5, feature)] for feature in features])


def test_one_image_comes_from_each_group_that_has_no_label():
    images = in_groups_of_twins(np.random.default_rng(0), 12, 9)
    picked = ppal.select(images.take(np.arange(4, 108)), 8, labelled=images.take(np.arange(4)))
    assert sorted(row % 12 for row in picked.image_ids) == list(range(4, 12))


def test_a_sampled_pool_in_shards_and_cells_still_spreads_its_picks(tmp_path):
    images = in_groups_of_twins(np.random.default_rng(0), 60, 50)
    pool, labelled = images.take(np.arange(20, 3000)), images.take(np.arange(20))
    paths = [tmp_path / f"{index}.safetensors" for index in range(5)]
    for path, rows in zip(paths, np.array_split(np.arange(len(pool)), 5), strict=True):
        write_shard(path, pool.take(rows))
    strategy = strategies.create("auto", {"fill-gaps": dict(sample=1000, cell=300)})
    picked = strategy.select(Shards(paths), 30, ppal.Context(np.random.default_rng(0), labelled=labelled))
    assert len({row % 60 for row in picked.image_ids} - set(range(20))) >= 28  # at random, about 16


def test_cells_lose_little_coverage():
    rng = np.random.default_rng(0)
    points = (rng.normal(size=(40, 16))[rng.integers(40, size=1650)] + 0.5 * rng.normal(size=(1650, 16))) / 4.5
    known, points, weights = points[:50].astype(np.float32), points[50:].astype(np.float32), rng.random(1600)

    def coverage(rows):
        return weights @ np.exp(-cdist(points, np.vstack([known, points[rows]]), "sqeuclidean").min(1))

    whole, split = (coverage(cover_in_cells(points, weights, known, 80, limit, "cpu")[0]) for limit in (1600, 200))
    assert split - coverage([]) > 0.95 * (whole - coverage([]))


def test_a_rare_class_outweighs_a_flood_of_weak_boxes():
    rng = np.random.default_rng(0)
    kinds = [[(0, 0.5)]] * 130 + [[(0, 0.06)] * 40] * 50 + [[(1, 0.5)]] * 20
    pool = table_of([[(label, score, rng.normal(size=32)) for label, score in kind] for kind in kinds])
    truth = table_of([[(0, 1, [0])]] * 100)
    assert sum(row >= 180 for row in ppal.select(pool, 20, truth=truth).image_ids) >= 12
    assert all(130 <= row < 180 for row in ppal.select(pool, 20, "dcus").image_ids)


def test_a_part_of_the_pool_where_nothing_is_detected_gets_a_pick():
    rng = np.random.default_rng(0)
    embedding = np.eye(16)[[0] * 50 + [1] * 50 + [2] * 50] + rng.normal(scale=0.02, size=(150, 16))
    pool = random_pool(counts=[2] * 100 + [0] * 50, image_ids=range(150), image_columns={"embedding": embedding})
    assert 1 <= sum(row >= 100 for row in ppal.select(pool, 10).image_ids) <= 2


def test_a_budget_in_boxes_is_spent_on_more_and_cheaper_images():
    pool, costs = random_pool(counts=[2] * 300, width=64, image_ids=range(300)), np.tile([1, 9], 150)
    spent = costs[ppal.select(pool, 60, costs=costs).image_ids]
    assert spent.mean() < 3 and 51 < spent.sum() <= 60


def test_labelled_images_may_lack_a_column_or_any_detection():
    pool = with_embedding(0, 30)
    assert len(ppal.select(pool, 5, labelled=random_pool(1, 4))) == 5
    assert len(ppal.select(pool, 5, labelled=table_of([[], []], classes=4))) == 5
    with pytest.raises(ppal.PpalError, match="features of width 3"):
        ppal.select(pool, 5, labelled=random_pool(width=3))
    with pytest.raises(ppal.PpalError, match="'features' is needed"):
        ppal.select(random_pool(features=None), 5)


def test_auto_resolves_by_task():
    tasks = "detection", "classification", "segmentation"
    assert [strategies.resolve("auto", task) for task in tasks] == ["fill-gaps", "fill-gaps", "coreset"]
    assert strategies.resolve("ppal", "segmentation") == "ppal"
    masks = ppal.Predictions([*"abc"], [0] * 3, [], [], num_classes=2, image_columns={"pixel_entropy": [0.1, 0.6, 0.3]})
    assert ppal.select(masks, 2, "entropy").image_ids == ["b", "c"]
    with pytest.raises(ppal.PpalError, match="unknown task"):
        strategies.create("auto", task="pose")


def test_a_pool_of_mostly_empty_images_does_not_fill_the_batch_with_them():
    embedding = np.random.default_rng(0).normal(size=(1000, 16))
    counts = [1] * 50 + [0] * 950
    pool = random_pool(counts=counts, scores=[0.9] * 50, image_ids=range(1000), image_columns={"embedding": embedding})
    assert sum(row < 50 for row in ppal.select(pool, 20).image_ids) >= 15
