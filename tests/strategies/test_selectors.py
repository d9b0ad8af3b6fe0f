import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import ppal
from ppal import strategies
from ppal.strategies import kcenter, medoids
from ppal.strategies.kcenter import farthest_first, from_matrix, k_medoids, swap_within_clusters
from tests.support import random_pool


def points_and_distance(seed, size):
    points = np.random.default_rng(seed).normal(size=(size, 3))
    return points, cdist(points, points).astype(np.float32)


@given(st.integers(0, 2**32), st.integers(1, 400), st.floats(0, 1))
def test_each_greedy_pick_is_the_farthest_point(seed, size, share):
    _, distance = points_and_distance(seed, size)
    distance = distance.round(1)  # ties
    count = max(1, int(size * share))
    picks, gaps = farthest_first(from_matrix(distance), np.full(size, np.inf), count, np.random.default_rng(seed))
    assert len(set(picks)) == count
    for step in range(1, count):
        nearest = distance[picks[:step]].min(0)
        assert gaps[step] == nearest[picks[step]] == nearest.max()


def plain_k_medoids(distance, centres, covered, steps):
    while True:
        clusters = np.vstack([covered, distance[centres]]).argmin(0) - 1
        clusters[centres] = range(len(centres))
        moved = list(centres)
        for cluster, centre in enumerate(centres):
            members = np.flatnonzero(clusters == cluster)
            costs = distance[np.ix_(members, members)].sum(1)
            if costs.min() < distance[centre, members].sum():
                moved[cluster] = members[costs.argmin()]
        if moved == list(centres) or not steps:
            return moved if steps else list(centres), clusters.tolist()
        centres, steps = moved, steps - 1


@given(st.integers(0, 2**32), st.integers(2, 90), st.sampled_from([0, 1, 100]), st.integers(0, 3), st.booleans())
def test_k_medoids_is_the_plain_algorithm(seed, size, steps, fixed, in_pieces):
    _, distance = points_and_distance(seed, size + fixed)
    distance = (distance * 4).round()  # ties, and sums with no rounding
    covered, distance = distance[size:, :size].min(0, initial=np.inf), distance[:size, :size]
    start = np.arange(size // 6 + 1)
    with pytest.MonkeyPatch.context() as patch:
        if in_pieces:
            patch.setattr(kcenter, "_BLOCK_VALUES", 50)
            patch.setattr(kcenter, "_GROUP", 8)
        centres, clusters, gaps = k_medoids(from_matrix(distance), start, steps, covered)
    assert (centres.tolist(), clusters.tolist()) == plain_k_medoids(distance, start, covered, steps)
    assert np.array_equal(gaps, np.minimum(covered, distance[centres].min(0)))


@pytest.mark.parametrize("seed", range(5))
def test_swaps_stay_within_clusters_and_lower_the_cost(seed):
    _, distance = points_and_distance(seed, 400)
    centres, clusters, gaps = k_medoids(from_matrix(distance), np.arange(80), 100, np.full(400, np.inf))
    swapped = swap_within_clusters(from_matrix(distance), centres, clusters, gaps)
    assert clusters[swapped].tolist() == list(range(80))
    assert distance[swapped].min(0).sum() < distance[centres].min(0).sum()


def test_fault_duplicate_centres_leave_no_cluster_empty():
    same = from_matrix(np.zeros((9, 9), np.float32))
    centres, clusters, _ = k_medoids(same, np.array([4, 2, 7]), 100, np.full(9, np.inf))
    assert centres.tolist() == [4, 2, 7] and clusters[centres].tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", ["ccms", "global", "fpn", "jaccard"])
def test_distances_on_demand_give_the_picks_of_the_held_matrix(name, monkeypatch):
    pool = random_pool(images=300, classes=9)
    held = ppal.select(pool, 40, name)
    monkeypatch.setattr(medoids, "_HELD", 0)
    monkeypatch.setattr(medoids, "from_matrix", None)
    streamed = ppal.select(pool, 40, name)
    assert streamed.image_ids == held.image_ids
    np.testing.assert_allclose(streamed.scores["cluster_spread"], held.scores["cluster_spread"], atol=1e-5)


@pytest.mark.parametrize("name", ["ccms", "global", "fpn", "jaccard"])
@pytest.mark.parametrize("compared", [4096, 1])
def test_copies_of_labelled_images_stay_out_of_the_batch(name, compared, monkeypatch):
    monkeypatch.setattr(medoids, "_LABELLED", compared)
    scenes = random_pool(counts=[4] * 60, classes=40, width=32, scores=[0.5] * 240)
    labelled, pool = scenes.take(np.arange(10, 60)), scenes.take(np.arange(20).repeat(2))
    options = {name: {"avoid_labelled": True}}
    assert strategies.create(name, options).selector.needs.labelled
    assert not strategies.create(name).selector.needs.labelled
    picked = ppal.select(pool, 10, name, labelled=labelled, options=options)
    assert sorted(picked.image_ids) == scenes.image_ids[:10]
    assert picked.scores["cluster_size"].tolist() == [2] * 10
    published = ppal.select(pool, 10, name, labelled=labelled).image_ids
    assert sorted(published) != scenes.image_ids[:10]
    for nothing in (None, scenes.take(np.arange(0))):
        assert ppal.select(pool, 10, name, labelled=nothing, options=options).image_ids == published
    assert len(set(ppal.select(scenes, 55, name, labelled=scenes, options=options).image_ids)) == 55


def test_labelled_images_of_another_width_are_refused():
    with pytest.raises(ppal.PpalError, match="width 3"):
        ppal.select(random_pool(), 5, "ccms", labelled=random_pool(width=3), options={"ccms": {"avoid_labelled": True}})


def test_zero_steps_is_plain_k_center_greedy():
    pool = random_pool(counts=[4] * 50)
    rows = [pool.image_ids.index(i) for i in ppal.select(pool, 8, "ccms", options={"ccms": {"steps": 0}}).image_ids]
    distance = 2 - ppal.ccms_similarity(pool)
    assert rows[1:] == [distance[rows[:step]].min(0).argmax() for step in range(1, 8)]
    assert ppal.select(pool, 8, "ccms").image_ids != [pool.image_ids[row] for row in rows]


@pytest.mark.parametrize("pooled", [False, True])
def test_coreset_starts_from_the_labelled_images(pooled):
    points = np.random.default_rng(0).normal(size=(500, 6)) + 50

    def table(part):
        if pooled:  # two instances whose score-weighted mean is the point
            columns = dict(scores=[0.25, 0.75] * len(part), features=np.stack([part + 3, part - 1], 1).reshape(-1, 6))
            return random_pool(counts=[2] * len(part), image_ids=range(len(part)), **columns)
        return random_pool(images=len(part), image_ids=range(len(part)), image_columns={"embedding": part})

    picked = ppal.select(table(points[:300]), 40, "coreset", labelled=table(points[300:]))
    centres = list(points[300:])
    for row, gap in zip(picked.image_ids, picked.scores["distance"], strict=True):
        nearest = cdist(points[:300], centres).min(1)
        assert row == nearest.argmax() and gap == pytest.approx(nearest.max(), abs=1e-3)
        centres.append(points[row])


def test_the_ablations_distances_are_scipys():
    rng = np.random.default_rng(0)
    embedding, pyramid = rng.normal(size=(20, 5)), rng.normal(size=(20, 3, 5))
    columns = {"embedding": embedding, "pyramid": pyramid}
    pool = random_pool(counts=[3] * 20, scores=[0.9, 0.5, 0.01] * 20, image_columns=columns)
    present = np.eye(4, dtype=bool)[pool.labels.reshape(20, 3)[:, :2]].any(1)
    expected = {
        "global": cdist(embedding, embedding, "cosine"),
        "fpn": sum(cdist(level, level, "cosine") for level in pyramid.swapaxes(0, 1)),
        "jaccard": cdist(present, present, "jaccard"),
    }
    for name, distance in expected.items():
        between, rows = strategies.create(name).selector.metric(pool, ppal.Context(rng)).between, np.arange(20)
        np.testing.assert_allclose(between(rows, rows), distance, atol=1e-5)
        np.testing.assert_allclose(between(rows[:3], rows[5:]), distance[:3, 5:], atol=1e-5)
