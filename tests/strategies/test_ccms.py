import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import ppal
from ppal.strategies import ccms, matching, medoids, prototypes, tiles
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
        patch.setitem(tiles._TILE, "cpu", tile)
        similarity = ppal.ccms_similarity(pool)
    np.testing.assert_allclose(similarity, brute_force(pool), atol=1e-5, rtol=0)
    assert np.array_equal(similarity, similarity.T)
    rows, columns = np.flatnonzero(ccms.has_detections(pool))[::-2], np.arange(len(pool))[1:]
    some = matching.Matches(ccms._boxes(pool, "cpu"))(rows, columns)
    others = rows[:, None] != columns
    np.testing.assert_allclose(some[others], similarity[np.ix_(rows, columns)][others], atol=1e-5, rtol=0)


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


def scenes(seed, images=240, most=40, copies=1):
    """Crowded images whose boxes are near duplicates of a few objects, and share their scene's look."""
    rng = np.random.default_rng(seed)
    counts = rng.integers(8, most + 1, images)
    objects = np.concatenate([rng.choice(rng.integers(60, size=4), count) for count in counts])
    looks = rng.normal(size=(images, 6)) @ rng.normal(size=(6, 32)) / 5
    features = 2 + rng.normal(size=(60, 32))[objects] + looks.repeat(counts, 0)
    features += rng.normal(scale=0.3, size=features.shape)
    scores = rng.uniform(0.1, 1, len(objects))
    table = ppal.Predictions(range(images), counts, objects % 5 % 3, scores, features=features, num_classes=4)
    table = table.take(np.arange(images).repeat(copies))
    noisy = table.features + rng.normal(scale=0.02, size=table.features.shape)
    return ppal.Predictions(range(len(table)), table.counts, table.labels, table.scores, features=noisy, num_classes=4)


@pytest.fixture
def estimating(monkeypatch):
    monkeypatch.setattr(ccms, "_EXACT_WORK", 0)
    monkeypatch.setattr(ccms, "_EXACT_PAIRS", 0)


def test_with_a_prototype_for_each_box_the_estimate_is_the_formula(monkeypatch):
    monkeypatch.setattr(prototypes, "_PER_ROOT", 1000)
    pool, rows = random_pool(counts=[5, 1, 9] * 4, scores=np.linspace(0.1, 1, 60)), np.arange(12)
    estimate, expected = prototypes.EstimatedMatches(ccms._boxes(pool, "cpu")), brute_force(pool)
    np.testing.assert_allclose(estimate(rows, rows), expected, atol=1e-5)
    np.testing.assert_allclose(estimate(rows[[7]], rows[::-1].copy()), expected[[7], ::-1], atol=1e-5)


def test_the_estimate_keeps_the_gain_of_the_exact_selection(estimating):
    gains = np.zeros(2)
    for seed in range(3):
        pool, rng = scenes(seed), np.random.default_rng(seed)
        distance = 2 - ppal.ccms_similarity(pool)
        chance = np.mean([distance[rng.permutation(240)[:60]].min(0).mean() for _ in range(20)])
        picks = [ppal.select(pool, 60, "ccms", seed, options={"ccms": {"exact": e}}).image_ids for e in (False, True)]
        assert picks[0] != picks[1] and picks[0] == ppal.select(pool, 60, "ccms", seed).image_ids
        gains += [chance - distance[rows].min(0).mean() for rows in picks]
    assert gains[0] >= 0.95 * gains[1] > 0


@pytest.mark.parametrize("held", [0, 1000])
def test_the_estimate_takes_one_image_from_each_group_of_near_duplicates(estimating, monkeypatch, held):
    monkeypatch.setattr(medoids, "_HELD", held)
    picked = ppal.select(scenes(0, images=100, copies=4), 100, "ccms")
    assert sorted(image // 4 for image in picked.image_ids) == list(range(100))


@pytest.mark.parametrize("scale", [0, 1e-30, 1e30])
@pytest.mark.parametrize("classes", [1, 50])
@pytest.mark.filterwarnings("error")
def test_the_estimate_copes_with_odd_pools(estimating, scale, classes):
    pool = random_pool(classes=classes)
    pool = random_pool(classes=classes, features=pool.features * np.float32(scale))
    picked = ppal.select(pool, 9, "ccms", labelled=pool.take(np.arange(5)), options={"ccms": {"avoid_labelled": True}})
    assert len(set(picked.image_ids)) == 9


@pytest.mark.parametrize(
    ("images", "boxes", "exact", "estimated"),
    [(200, 30, False, False), (400, 100, False, True), (400, 100, True, False), (40_000, 1, False, False)],
)
def test_only_many_crowded_images_are_estimated(images, boxes, exact, estimated):
    pool = random_pool(counts=[boxes] * images, classes=1)
    assert ccms.CCMS(exact=exact).metric(pool, ppal.Context(np.random.default_rng(0))).estimated == estimated


def test_exact_must_be_a_flag():
    with pytest.raises(ppal.PpalError, match="exact must be True or False, not 'no'"):
        ppal.select(random_pool(), 5, "ccms", options={"ccms": {"exact": "no"}})


needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@needs_cuda
def test_on_cuda_the_similarity_is_the_formula():
    pool = random_pool(counts=[160, 99, 0, 3, 12, 12], width=256)
    np.testing.assert_allclose(ppal.ccms_similarity(pool, "cuda"), brute_force(pool), atol=1e-5, rtol=0)


@needs_cuda
@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("held", [0, 1000])
def test_on_cuda_the_picks_repeat_and_are_as_good(estimating, monkeypatch, exact, held):
    monkeypatch.setattr(medoids, "_HELD", held)
    pool, options = scenes(0), {"ccms": {"exact": exact}}
    columns = [torch.tensor(c, device="cuda") for c in (pool.image_ids, pool.counts, pool.labels, pool.scores)]
    there = ppal.Predictions(*columns, features=torch.tensor(pool.features, device="cuda"), num_classes=4)
    picks = ppal.select(there, 60, "ccms", options=options, device="cuda").image_ids
    assert picks == ppal.select(there, 60, "ccms", options=options, device="cuda").image_ids
    distance = 2 - ppal.ccms_similarity(pool)
    expected = distance[ppal.select(pool, 60, "ccms", options=options).image_ids].min(0).mean()
    assert distance[picks].min(0).mean() == pytest.approx(expected, rel=0.05)


@needs_cuda
@pytest.mark.parametrize("name", ["coreset", "badge"])
def test_on_cuda_the_other_selectors_pick_the_same(name):
    pool, labelled = random_pool(counts=[3] * 200), random_pool(1)
    cpu, cuda = (ppal.select(pool, 20, name, labelled=labelled, device=device) for device in ("cpu", "cuda"))
    assert cuda.image_ids == cpu.image_ids
