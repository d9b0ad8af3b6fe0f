"""`pal`, against its description."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import bernoulli
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler, minmax_scale

import ppal
from ppal.arrays import owners
from ppal.strategies.pal import calibration, class_budgets, novelty, true_positives
from tests.support import random_pool


def boxed(counts, labels, scores, lefts, **more):
    boxes = [[left, 0, left + 10, 10] for left in lefts]
    return ppal.Predictions(range(len(counts)), counts, labels, scores, boxes=boxes, num_classes=3, **more)


def test_a_true_box_is_claimed_once_by_its_own_class():
    found = boxed([5, 1, 0], [0, 0, 1, 0, 0, 0], [0.5, 0.9, 0.9, 0.3, 0.9, 0.9], [0, 1, 0, 53, 54, 0])
    truth = boxed([2, 0, 1], [0, 0, 0], [1, 1, 1], [0, 50, 0])
    assert true_positives(found, truth).tolist() == [False, True, False, True, False, False]


def test_each_class_has_its_own_regression_or_that_of_all():
    rng = np.random.default_rng(0)
    labels, scores, overlaps = rng.integers(3, size=200), rng.uniform(0.1, 1, 200), rng.integers(1, 30, 200)
    right = (rng.random(200) < np.where(labels, overlaps / 30, scores)) & (labels < 2)
    found = boxed([1] * 200, labels, scores, np.where(right, 0, 50), instance_columns={"overlaps": overlaps})
    truth = boxed([1] * 180, labels[:180], [1] * 180, [0] * 180)  # the last 20 are out for labelling
    inputs = np.column_stack([scores, overlaps])
    inputs, chances = StandardScaler().fit(inputs[:180]).transform(inputs), calibration(found, truth)(found)
    for label in range(3):
        some = np.flatnonzero((labels[:180] == label) | (label == 2))
        expected = LogisticRegression().fit(inputs[some], right[some]).predict_proba(inputs[labels == label])[:, 1]
        np.testing.assert_allclose(chances[labels == label], expected, atol=1e-4)
    assert np.array_equal(calibration(None, None)(found), found.scores)


def test_budgets_follow_rarity_and_what_there_is():
    rarity = np.array([0.5, 1, 0.75, 1])
    assert class_budgets(rarity, np.array([99, 99, 99, 0]), 90).tolist() == [20, 40, 30, 0]
    assert class_budgets(rarity, np.array([99, 5, 99, 0]), 55).tolist() == [20, 5, 30, 0]


def novelty_by_formula(vectors):
    distance = cdist(vectors, vectors, "cosine")
    later = [distance[row, :row].min() for row in range(1, len(vectors))]
    return [max(later), *later]


def test_novelty_looks_only_upwards():
    vectors = np.random.default_rng(0).normal(size=(1100, 6))
    np.testing.assert_allclose(novelty(vectors, "cpu"), novelty_by_formula(vectors), atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_picks_follow_the_formula(seed):
    pool = random_pool(seed, 120, image_ids=range(120))
    truth = random_pool(counts=[10], labels=[0] * 6 + [1] * 3 + [2])
    seen = pool.where(pool.scores > 0.05)
    rarity = 1 - (np.array([0.6, 0.3, 0.1, 0]) + np.bincount(seen.labels) / len(seen.labels)) / 2
    entropy, lius = bernoulli(seen.scores.astype(float)).entropy(), np.zeros((120, 4))
    for image, label, value in zip(owners(seen.counts), seen.labels, entropy / np.log(2), strict=True):
        lius[image, label] = max(lius[image, label], value)
    weighted, present = seen.sum_per_image(rarity[seen.labels] * entropy), (lius > 0) @ rarity
    budgets, expected = class_budgets(rarity, np.full(4, 120), 20), {}
    for label in np.argsort(-rarity):
        short = [row for row in np.argsort(-lius[:, label]) if row not in expected][: 2 * budgets[label]]
        value = 0.9 * lius[short, label] + 0.04 * (minmax_scale(weighted[short]) + minmax_scale(present[short]))
        value += 0.02 * minmax_scale(novelty_by_formula(pool["pretrained"][short]))
        expected |= {short[at]: (label, value[at]) for at in np.argsort(-value)[: budgets[label]]}

    picked = ppal.select(pool, 20, "pal", truth=truth)
    assert set(picked.image_ids) == set(expected)
    scores = np.column_stack([picked.scores["for_class"], picked.scores["pal"]])
    np.testing.assert_allclose(scores, [expected[image] for image in picked.image_ids], atol=1e-4)
