"""The classic strategies against autograd, explicit formulas and scikit-activeml."""

from collections import Counter

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.stats import chisquare, entropy
from skactiveml.pool import k_greedy_center, uncertainty_scores

import ppal
from ppal.predictions import compare, distributions
from ppal.strategies.kcenter import kmeans_seeds
from tests.support import classified, random_pool, scores_by_image

rng = np.random.default_rng(0)
PROBS, FEATURES = rng.dirichlet(np.ones(5), 60), rng.normal(size=(60, 7))
MEMBERS = rng.dirichlet(np.ones(5), (60, 4))


@pytest.mark.parametrize(
    ("name", "method"), [("least-confidence", "least_confident"), ("margin", "margin_sampling"), ("entropy", "entropy")]
)
def test_uncertainty_equals_scikit_activeml(name, method):
    assert scores_by_image(classified(PROBS), name) == pytest.approx(uncertainty_scores(PROBS, method=method), abs=1e-5)


def test_coreset_equals_scikit_activeml():
    points = np.random.default_rng(1).normal(size=(400, 7))
    labels = np.where(np.arange(400) < 370, np.nan, 0)
    pool, labelled = (classified(np.full((len(part), 2), 0.5), part) for part in (points[:370], points[370:]))
    assert (
        ppal.select(pool, 50, "coreset", labelled=labelled).image_ids == k_greedy_center(points, labels, 50)[0].tolist()
    )


@pytest.mark.parametrize("name", ["entropy", "ppal"])
def test_a_classifier_of_many_classes_is_not_cut_off_at_the_score_threshold(name):
    probs = np.random.default_rng(0).dirichlet(np.full(100, 50), 30)
    picked = ppal.select(classified(probs, FEATURES[:30]), 3, name)
    assert probs.max() < 0.05 and min(next(iter(picked.scores.values()))) > 4
    assert name == "entropy" or picked.scores["cluster_size"].sum() == 12


@pytest.mark.parametrize(("reduce", "function"), [("sum", sum), ("mean", np.mean), ("max", max)])
def test_boxes_are_scored_and_reduced_over_the_image(reduce, function):
    pool = random_pool()
    expected = []
    for probs, scores in zip(
        *(np.split(c, np.cumsum(pool.counts)[:-1]) for c in (pool.probs, pool.scores)), strict=True
    ):
        shares = [np.append(row, 1 - row.max()) / (row.sum() + 1 - row.max()) for row in probs[scores >= 0.05]]
        expected.append(function([1 - share.max() for share in shares] or [0]))
    options = {"least-confidence": {"reduce": reduce}}
    assert scores_by_image(pool, "least-confidence", options=options) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("sigmoid", [False, True])
def test_egl_equals_autograd(sigmoid):
    torch.manual_seed(0)
    layer, features = torch.nn.Linear(7, 5), torch.tensor(FEATURES[:10], dtype=torch.float32)
    outputs = (layer(features).sigmoid() if sigmoid else layer(features).softmax(1)).detach().numpy()
    pool = ppal.Predictions(
        range(10), [1] * 10, outputs.argmax(1), outputs.max(1), outputs, features=features, num_classes=5
    )
    expected = np.zeros(10)
    for row, chances in enumerate(distributions(pool)):
        for target, chance in zip(torch.eye(6, 5), chances, strict=False):
            loss = torch.nn.BCEWithLogitsLoss(reduction="sum") if sigmoid else torch.nn.CrossEntropyLoss()
            gradients = torch.autograd.grad(loss(layer(features[row]), target), list(layer.parameters()))
            expected[row] += chance * torch.cat([gradient.flatten() for gradient in gradients]).norm().item()
    assert scores_by_image(pool, "egl") == pytest.approx(expected, abs=1e-4)


def test_badge_equals_seeding_on_explicit_gradient_embeddings():
    gradients = np.einsum("nc,nd->ncd", np.eye(5)[PROBS.argmax(1)] - PROBS, FEATURES).reshape(60, -1)
    lengths, squared = np.linalg.norm(gradients, axis=1), cdist(gradients, gradients, "sqeuclidean")

    def between(rows, columns):
        return squared[rows] if columns is None else squared[np.ix_(rows, columns)]

    for seed in range(5):
        picked = ppal.select(classified(PROBS, FEATURES), 20, "badge", seed)
        assert picked.image_ids == kmeans_seeds(between, 60, lengths.argmax(), 20, np.random.default_rng(seed)).tolist()
        assert picked.scores["gradient_length"] == pytest.approx(lengths[picked.image_ids], abs=1e-5)


def test_batched_seeding_draws_as_k_means_plus_plus_does():
    points = np.array([[0.0], [1], [4], [5], [-3]])
    squared, generator = cdist(points, points, "sqeuclidean"), np.random.default_rng(0)
    chances = {}
    for second in range(1, 5):
        nearest = np.minimum(squared[0], squared[second])
        for third in np.flatnonzero(nearest):
            chances[second, third] = squared[0, second] / squared[0].sum() * nearest[third] / nearest.sum()

    def between(rows, columns):
        return squared[rows] if columns is None else squared[np.ix_(rows, columns)]

    drawn = Counter(tuple(kmeans_seeds(between, 5, 0, 3, generator)[1:]) for _ in range(3000))
    assert chisquare([drawn[pair] for pair in chances], [3000 * chance for chance in chances.values()]).pvalue > 0.01


def test_badge_on_detections_takes_each_images_longest_gradient():
    pool = random_pool(images=15)
    lengths = np.linalg.norm(np.eye(4)[pool.labels] - pool.probs, axis=1) * np.linalg.norm(pool.features, axis=1)
    longest = {
        i: part.max(initial=0)
        for i, part in zip(pool.image_ids, np.split(lengths, np.cumsum(pool.counts)), strict=False)
    }
    picked = ppal.select(pool, 15, "badge")
    assert picked.scores["gradient_length"] == pytest.approx([longest[image] for image in picked.image_ids], abs=1e-5)


def test_committee_and_dropout_scores_are_their_formulas():
    pool, *members = (classified(MEMBERS[:, member]) for member in range(4))
    votes = np.array([np.bincount(row, minlength=5) for row in MEMBERS.argmax(2)]) / 4
    mean = MEMBERS.mean(1)
    divergence = entropy(MEMBERS, mean[:, None], axis=2).mean(1)
    assert scores_by_image(pool, "vote-entropy", members=members) == pytest.approx(entropy(votes, axis=1))
    assert scores_by_image(pool, "variation-ratio", members=members) == pytest.approx(1 - votes.max(1))
    assert scores_by_image(pool, "kl-disagreement", members=members) == pytest.approx(divergence, abs=1e-5)
    dropped = classified(mean, instance_columns={"dropout_probs": MEMBERS})
    assert scores_by_image(dropped, "bald") == pytest.approx(divergence, abs=1e-5)
    assert scores_by_image(dropped, "dbal") == pytest.approx(entropy(mean, axis=1), abs=1e-5)


def test_cod_matches_the_worked_value():
    now, before = classified([[0.7, 0.2, 0.1]]), classified([[0.4, 0.5, 0.1]])
    assert scores_by_image(now, "cod", previous=before) == pytest.approx([0.09])
    larger = classified([[0.4, 0.5, 0.1], [1, 0, 0]]).take(np.array([1, 0]))
    assert scores_by_image(now, "cod", previous=larger) == pytest.approx([0.09])
    assert scores_by_image(now, "cod") == pytest.approx([1 - 0.54])


def test_detections_are_matched_by_iou_and_an_unmatched_one_meets_background():
    def seen(boxes, probs):
        columns = np.argmax(probs, 1), np.max(probs, 1), probs, boxes
        return ppal.Predictions(["empty", "full"], [0, len(boxes)], *columns, num_classes=2, probs_kind="sigmoid")

    first = seen([[0, 0, 10, 10], [50, 50, 60, 60]], [[0.4, 0], [0, 0.9]])
    second = seen([[54, 54, 64, 64], [1, 0, 11, 10]], [[0, 0.8], [0, 0.3]])
    joined = compare([first, second])
    assert joined.counts.tolist() == [0, 3] and joined.scores == pytest.approx([0.4, 0.9, 0.8])
    expected = [[[0.4, 0, 0.6], [0, 0.3, 0.7]], [[0, 0.9, 0.1], [0, 0, 1]], [[0, 0, 1], [0, 0.8, 0.2]]]
    np.testing.assert_allclose(joined["member_probs"], expected, atol=1e-6)
    assert scores_by_image(first, "variation-ratio", members=[second]) == [0, 1.5]


@pytest.mark.parametrize("name", ["cod", "vote-entropy", "kl-disagreement"])
def test_models_that_agree_have_no_disagreement(name):
    pool = random_pool(instance_columns=None)
    assert max(scores_by_image(pool, name, previous=pool, members=[pool, pool])) < 1e-6


@pytest.mark.parametrize("name", ["coreset", "badge"])
def test_a_pool_whose_pairs_would_not_fit_in_memory(name):
    generator = np.random.default_rng(0)
    pool = classified(generator.dirichlet(np.ones(3), 400_000), generator.normal(size=(400_000, 4)))  # 640 GB of pairs
    assert len(set(ppal.select(pool, 10, name).image_ids)) == 10
