import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ppal
from ppal.strategies import matching
from tests.support import random_pool, table_of


def brute_force(pool):
    images, start = [], 0
    for count in pool.counts:
        rows = sorted(range(start, start + count), key=lambda row: -pool.scores[row])[:100]
        images.append([row for row in rows if pool.scores[row] > np.float32(0.05)])
        start += count
    features = pool.features.astype(float)

    def cosine(i, j):
        lengths = np.linalg.norm(features[i]) * np.linalg.norm(features[j])
        return features[i] @ features[j] / lengths if lengths else 0

    def directed(a, b):
        best = [max((cosine(i, j) + 1 for j in b if pool.labels[j] == pool.labels[i]), default=0) for i in a]
        return np.average(best, weights=pool.scores[a].astype(float)) if a else 0

    def similarity(a, b):
        return 2 if a is b or not (a or b) else (directed(a, b) + directed(b, a)) / 2

    return np.array([[similarity(a, b) for b in images] for a in images]).reshape(len(images), len(images))


@given(
    seed=st.integers(0, 2**32),
    counts=st.lists(st.integers(0, 12), max_size=14),
    classes=st.integers(1, 6),
    width=st.integers(1, 40),
    tile=st.sampled_from([12, 30, 1024]),
)
def test_similarity_is_the_formula(seed, counts, classes, width, tile):
    pool = random_pool(seed, classes=classes, width=width, counts=counts)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(matching._TILE, "cpu", tile)
        similarity = ppal.ccms_similarity(pool)
    np.testing.assert_allclose(similarity, brute_force(pool), atol=1e-5, rtol=0)
    assert np.array_equal(similarity, similarity.T)


def test_only_the_hundred_best_detections_take_part():
    pool = random_pool(counts=[160, 130, 99, 0, 3], classes=1, width=256)
    np.testing.assert_allclose(ppal.ccms_similarity(pool), brute_force(pool), atol=1e-5, rtol=0)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_length_of_features_does_not_matter(scale):
    pool = random_pool(counts=[3] * 6)
    scaled = random_pool(counts=[3] * 6, features=pool.features * np.float32(scale))
    np.testing.assert_allclose(ppal.ccms_similarity(scaled), ppal.ccms_similarity(pool), atol=1e-5)


def test_a_score_of_exactly_the_threshold_is_left_out():
    assert ppal.ccms_similarity(table_of([[(0, 0.05, [1, 0])], [(0, 0.9, [1, 0])]]))[0, 1] == 0


def test_fault_detections_at_the_same_position_of_two_images_are_not_taken_as_identical():
    pool = table_of([[(0, 0.9, [1, 0]), (1, 0.9, [1, 0])], [(0, 0.9, [0, 1]), (1, 0.9, [-1, 0])]])
    assert ppal.ccms_similarity(pool)[0, 1] == pytest.approx(0.5)


def test_fault_empty_images_are_far_from_others_and_only_fill_a_shortfall():
    full = [[(0, 0.5, vector)] for vector in np.eye(4)]
    pool = table_of([[], [], *full, [(1, 0.01, [1, 0, 0, 0])]])
    similarity = ppal.ccms_similarity(pool)
    assert similarity[0].tolist() == [2, 2, 0, 0, 0, 0, 2]
    for seed in range(10):
        assert set(ppal.select(pool, 3, "ccms", seed).image_ids) < {2, 3, 4, 5}
        assert set(ppal.select(pool, 6, "ccms", seed).image_ids) > {2, 3, 4, 5}


@pytest.mark.parametrize("expansion", [1, 3, 4])
def test_the_candidates_are_the_most_uncertain_images(expansion):
    pool = random_pool(images=100)
    picked = ppal.select(pool, 5, "ppal", options={"expansion": expansion})
    assert set(picked.image_ids) <= set(ppal.select(pool, 5 * expansion, "dcus").image_ids)
    assert picked.scores["cluster_size"].sum() == 5 * expansion
