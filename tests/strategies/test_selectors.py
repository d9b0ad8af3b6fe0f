import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import ppal
from ppal import strategies
from ppal.strategies.kcenter import farthest_first, k_medoids
from tests.support import random_pool


def points_and_distance(seed, size):
    points = np.random.default_rng(seed).normal(size=(size, 3))
    return points, cdist(points, points).astype(np.float32)


@given(st.integers(0, 2**32), st.integers(1, 400), st.floats(0, 1))
def test_each_greedy_pick_is_the_farthest_point(seed, size, share):
    _, distance = points_and_distance(seed, size)
    distance = distance.round(1)  # ties

    def between(rows, columns):
        return distance[rows] if columns is None else distance[np.ix_(rows, columns)]

    count = max(1, int(size * share))
    picks, gaps = farthest_first(between, np.full(size, np.inf), count, np.random.default_rng(seed))
    assert len(set(picks)) == count
    for step in range(1, count):
        nearest = distance[picks[:step]].min(0)
        assert gaps[step] == nearest[picks[step]] == nearest.max()


@given(st.integers(0, 2**32), st.integers(2, 60))
def test_medoids_end_where_nothing_can_move(seed, size):
    _, distance = points_and_distance(seed, size)
    start = np.arange(size // 4 + 1)
    centres, clusters = k_medoids(distance, start, 100)
    assert np.array_equal(clusters, distance[centres].argmin(0))
    for cluster, centre in enumerate(centres):
        members = np.flatnonzero(clusters == cluster)
        assert distance[centre, members].sum() <= distance[np.ix_(members, members)].sum(1).min() + 1e-4
    assert np.array_equal(k_medoids(distance, start, 0)[0], start)


def test_fault_duplicate_centres_leave_no_cluster_empty():
    centres, clusters = k_medoids(np.zeros((9, 9), np.float32), np.array([4, 2, 7]), 100)
    assert centres.tolist() == [4, 2, 7] and clusters[centres].tolist() == [0, 1, 2]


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
        np.testing.assert_allclose(
            strategies.create(name).selector.distances(pool, ppal.Context(rng)), distance, atol=1e-5
        )
