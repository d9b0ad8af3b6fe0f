import numpy as np
import pytest
from scipy.stats import entropy

from ppal.strategies.uncertainty import class_weights
from tests.support import random_pool, scores_by_image, table_of


def test_class_weights_match_the_worked_values():
    assert class_weights(np.array([0, 0.5, 1])) == pytest.approx([1, 1.1605, 1.2], abs=1e-4)


@pytest.mark.parametrize("softmax", [False, True])
def test_dcus_is_the_weighted_sum_of_entropies(softmax):
    probs = np.random.default_rng(0).dirichlet(np.ones(5), 120)
    pool = random_pool(counts=[0, 2, 4] * 20, **dict(probs=probs) if softmax else {})
    difficulty = np.array([0, 0.3, 0.6, 1])
    expected = np.zeros(60)
    for row, image in enumerate(np.repeat(np.arange(60), pool.counts)):
        score = pool.scores[row]
        weight = 1 + 0.06 * np.log(1 + (np.exp(1 / 0.3) - 1) * difficulty[pool.labels[row]])
        expected[image] += (score >= 0.05) * weight * entropy(probs[row] if softmax else [score, 1 - score])
    assert scores_by_image(pool, "dcus", class_difficulty=difficulty) == pytest.approx(expected, abs=1e-5)


def test_without_difficulties_dcus_is_entropy():
    assert scores_by_image(random_pool(), "dcus") == scores_by_image(random_pool(), "entropy")


def test_a_score_of_exactly_the_threshold_counts():
    pool = table_of([[(0, 0.05, [1])], [(0, 0.049, [1])]])
    assert scores_by_image(pool, "entropy") == pytest.approx([entropy([0.05, 0.95]), 0])


def test_d_freq_favours_classes_that_are_rare_among_the_labels():
    pool = table_of([[(label, 0.5, [1])] for label in range(3)])
    labels = table_of([[(0, 1, [1])] * 4, [(1, 1, [1])] * 2])
    assert scores_by_image(pool, "d-freq", truth=labels) == pytest.approx(
        np.log(2) * np.array([1, 1.1605, 1.2]), abs=1e-4
    )
