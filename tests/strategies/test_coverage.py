"""typiclust, herding and their parts, against brute force."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist
from sklearn.cluster import KMeans

import ppal
from ppal import neighbours, strategies
from ppal.strategies import greedy
from ppal.strategies.coverage import softened
from ppal.strategies.first import EqualQuotas
from tests.support import classified, random_pool


def embedded(vectors, **columns):
    columns = columns or {"pretrained": vectors}
    return ppal.Predictions(range(len(vectors)), [0] * len(vectors), [], [], num_classes=3, image_columns=columns)


def directions(seed, count, width=6):
    vectors = np.random.default_rng(seed).normal(size=(count, width))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def blobs(sizes, seed=0):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    vectors = np.eye(8)[groups] + np.random.default_rng(seed).normal(scale=0.01, size=(len(groups), 8))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True), groups


def plain_greedy(similarity, weights, covered, count):
    picks, gains = [], []
    for _ in range(count):
        gain = np.maximum(0, similarity - covered) @ weights
        gain[picks] = -1
        picks.append(gain.argmax())
        gains.append(gain.max())
        covered = np.maximum(covered, similarity[picks[-1]])
    return picks, gains


def plain_herding(points, known, weights, sigma, count):
    kernel = np.exp(-cdist(np.vstack([points, known]), points, "sqeuclidean") / sigma**2)
    return plain_greedy(kernel[: len(points)], weights, kernel[len(points) :].max(0, initial=0), count)


@given(seed=st.integers(0, 2**32), size=st.integers(1, 30), shortlist=st.integers(1, 9))
def test_the_lazy_greedy_is_the_plain_one(seed, size, shortlist):
    rng = np.random.default_rng(seed)
    similarity, weights, covered = rng.random((size, 50)), rng.random(50), rng.random(50) / 2
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(greedy, "_SHORTLIST", shortlist)
        arguments = size, torch.tensor(weights), torch.tensor(covered), size
        picks, gains = greedy.greedy_coverage(lambda rows: torch.tensor(similarity[rows]), *arguments)
    expected, expected_gains = plain_greedy(similarity, weights, covered, size)
    useful = int((np.array(expected_gains) > 1e-9).sum())
    assert picks[:useful].tolist() == expected[:useful] and sorted(picks) == list(range(size))
    assert gains == pytest.approx(expected_gains)


def test_a_priority_sample_keeps_sums_unbiased():
    rng = np.random.default_rng(0)
    weights = rng.exponential(size=40) ** 2
    estimates = np.mean([np.bincount(*greedy.priority_sample(weights, 10, rng), 40) for _ in range(4000)], 0)
    assert estimates == pytest.approx(weights, abs=0.2)
    assert estimates.sum() == pytest.approx(weights.sum(), rel=0.01)


def test_neighbours_and_k_means_match_scipy_and_scikit_learn(monkeypatch):
    monkeypatch.setattr(neighbours, "_BLOCK_VALUES", 1000)
    points = directions(0, 200).astype(np.float32)
    squared, rows = neighbours.nearest(points[:70], points[70:], 4)
    expected = cdist(points[:70], points[70:], "sqeuclidean")
    assert np.array_equal(rows, expected.argsort(1)[:, :4])
    assert squared == pytest.approx(np.sort(expected)[:, :4], abs=1e-5)
    centres, clusters = neighbours.k_means(points, np.arange(7), steps=100)
    fitted = KMeans(7, init=points[:7], n_init=1, tol=0).fit(points)
    assert np.array_equal(clusters, fitted.labels_) and centres == pytest.approx(fitted.cluster_centers_, abs=1e-5)


@pytest.mark.parametrize("known", [0, 9])
def test_herding_with_no_model_is_max_herding(known):
    points, labelled = directions(0, 300), directions(1, known)
    picked = ppal.select(embedded(points * 7), 12, "herding", labelled=embedded(labelled) if known else None)
    expected, gains = plain_herding(points, labelled, np.ones(300), 1, 12)
    assert picked.image_ids == expected
    assert picked.scores["coverage_gain"] == pytest.approx(np.array(gains) / 300, abs=1e-5)


def test_herding_weighs_by_the_calibrated_margin_at_the_labels_least_distance():
    points, known = directions(0, 300), directions(1, 8)
    probs, labels = np.random.default_rng(0).dirichlet([0.2] * 3, 300), np.array([0, 1, 0, 0, 0, 1, 0, 0])
    pool = classified(probs, image_columns={"pretrained": points})
    labelled = classified(np.eye(3)[labels], image_columns={"pretrained": known})
    accuracy = np.mean(labels[cdist(known, known).argsort(1)[:, 1]] == labels)
    calibrated = softened(pool.probs, accuracy)
    assert 1 / 3 < accuracy < probs.max(1).mean() and calibrated.max(1).mean() == pytest.approx(accuracy, abs=1e-3)
    second, first = np.sort(calibrated)[:, -2:].T
    expected = plain_herding(points, known, 1 - first + second, pdist(known).min(), 12)[0]
    assert ppal.select(pool, 12, "herding", labelled=labelled).image_ids == expected
    alone = ppal.select(pool, 12, "herding", labelled=labelled, options={"herding": {"uncertainty": False}})
    assert alone.image_ids == plain_herding(points, known, np.ones(300), 1, 12)[0] != expected
    assert strategies.create("herding", {"herding": {"uncertainty": False}}).selector.needs.columns == {"pretrained"}


def test_herding_sums_a_detectors_doubt_over_its_boxes_and_ignores_copies_among_the_labels():
    points, known = directions(0, 200), directions(1, 5)
    pool = random_pool(images=200, image_columns={"pretrained": points})
    labelled = random_pool(images=6, image_columns={"pretrained": known[[0, 1, 2, 3, 4, 0]]})
    doubt = pool.sum_per_image((1 - abs(2 * pool.scores - 1)) * (pool.scores >= 0.05))
    picked = ppal.select(pool, 10, "herding", labelled=labelled)
    assert (
        picked.image_ids
        == pool.take(np.array(plain_herding(points, known, doubt, pdist(known).min(), 10)[0])).image_ids
    )


def test_typiclust_takes_the_densest_point_of_the_largest_unlabelled_clusters():
    points, groups = blobs([30, 60, 40, 50])
    labelled = embedded(np.eye(8)[[1]])
    picked = ppal.select(embedded(points), 3, "typiclust", labelled=labelled)
    assert groups[picked.image_ids].tolist() == [3, 2, 0]
    for row, distance in zip(picked.image_ids, picked.scores["neighbour_distance"], strict=True):
        members = np.flatnonzero(groups == groups[row])
        spread = np.sort(cdist(points[members], points[members]))[:, 1:21].mean(1)
        assert row == members[spread.argmin()] and distance == pytest.approx(spread.min(), abs=1e-4)
    capped = ppal.select(
        embedded(points), 8, "typiclust", labelled=labelled, options={"typiclust": {"max_clusters": 4}}
    )
    assert groups[capped.image_ids].tolist() == [3, 2, 0, 1, 3, 2, 0, 1]


@pytest.mark.parametrize("name", ["typiclust", "herding"])
class TestBoth:
    def test_copies_of_a_picked_or_labelled_image_come_last(self, name):
        originals, groups = directions(0, 10), np.tile(np.arange(10), 30)
        picked = ppal.select(embedded(originals[groups]), 12, name, labelled=embedded(originals[:2]))
        assert sorted(groups[picked.image_ids[:8]]) == list(range(2, 10)) and len(set(picked.image_ids)) == 12

    def test_a_sampled_pool_is_still_covered(self, name):
        points, groups = blobs([1000] * 5)
        picked = ppal.select(embedded(points), 5, name, options={name: {"sample": 200}})
        assert sorted(groups[picked.image_ids]) == list(range(5))
        assert len(ppal.select(embedded(points), 50, name, options={name: {"sample": 10}})) == 50

    def test_the_models_own_embedding_stands_in(self, name):
        points = directions(0, 50)
        own = embedded(points, embedding=points)
        assert ppal.select(own, 5, name).image_ids == ppal.select(embedded(points), 5, name).image_ids

    def test_ties_fall_by_seed(self, name):
        assert len({tuple(ppal.select(embedded(np.ones((30, 4))), 3, name, seed).image_ids) for seed in range(5)}) == 5

    def test_faults_are_named(self, name):
        pool = embedded(directions(0, 9))
        with pytest.raises(ppal.PpalError, match="width 3"):
            ppal.select(pool, 2, name, labelled=embedded(directions(0, 2, 3)))
        with pytest.raises(ppal.PpalError, match="sample must be"):
            ppal.select(pool, 2, name, options={name: {"sample": 0}})


@given(seed=st.integers(0, 2**32), count=st.integers(1, 40))
def test_quotas_are_equal_until_a_cluster_runs_out(seed, count):
    rng = np.random.default_rng(seed)
    clusters, copies = rng.choice([0, 1, 3, 4], 40, p=[0.6, 0.3, 0.05, 0.05]), rng.random(40) < 0.2
    rows = (
        EqualQuotas("kmeans").select(embedded(clusters, cluster=clusters, copy=copies), count, ppal.Context(rng)).rows
    )
    assert len(set(rows)) == count and copies[rows].sum() == max(0, count - (~copies).sum())
    taken, sizes = np.bincount(clusters[rows][~copies[rows]], minlength=5), np.bincount(clusters[~copies], minlength=5)
    assert ((taken == sizes) | (taken >= taken.max() - 1)).all()
