import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

from ppal.errors import PpalError
from ppal.loop.comparison import parse_seeds
from ppal.loop.comparison.statistics import Curve, cost_to_reach, gain, gain_at_equal, judge
from ppal.loop.comparison.summary import summarise
from ppal.report import tables
from tests.report.made_up import results_with


def runs_of(**strategies):
    return {(label, seed): results_with(one) for label, all_ in strategies.items() for seed, one in enumerate(all_)}


@pytest.mark.parametrize("seeds", [2, 3, 5, 30])
def test_intervals_and_tests_are_scipys(seeds):
    base, other, third = np.random.default_rng(seeds).random((3, seeds, 4))
    summary = summarise(runs_of(random=base, other=other, third=third))
    found = summary["strategies"]["other"]

    def same(estimate, test):
        assert (estimate["low"], estimate["high"]) == pytest.approx(tuple(test.confidence_interval()))
        assert estimate.get("p", test.pvalue) == pytest.approx(test.pvalue)

    for at in range(4):
        same(found["score"][at], stats.ttest_1samp(other[:, at], 0))
        same(found["difference"][at], stats.ttest_rel(other[:, at], base[:, at]))
    base, other, third = (scores[:, 1:].mean(1) for scores in (base, other, third))
    same(found["gain"], stats.ttest_rel(other, base))
    same(found["gain_at_equal_boxes"], stats.ttest_rel(other, base))  # here all runs buy the same boxes
    same(tables.pair(summary, "other", "third"), stats.ttest_rel(other, third))
    same(tables.pair(summary, "third", "other"), stats.ttest_rel(third, other))


@pytest.mark.parametrize("seeds", [3, 5])
def test_one_comparison_in_twenty_is_called_different_when_none_is(seeds):
    """Seeds differ much, a run's noise carries on from round to round, and each run buys its own number of boxes."""
    rng, trials = np.random.default_rng(seeds), 1500
    shape = trials, seeds, 2, 3
    noise, boxes = np.zeros((2, trials, seeds, 2, 4))
    noise[..., 1:], boxes[..., 1:] = rng.normal(0, 0.01, shape).cumsum(-1), rng.integers(200, 300, shape).cumsum(-1)
    scores = 0.2 * np.sqrt([1, 2, 3, 4]) + rng.normal(0, 0.05, (trials, seeds, 1, 1)) + noise
    called = np.zeros(2)
    for trial, spent in zip(scores, boxes + 250, strict=True):
        pairs = [[Curve(trial[seed, side], {"boxes": spent[seed, side]}) for side in (0, 1)] for seed in range(seeds)]
        gains = [gain(*pair, 1) for pair in pairs], [gain_at_equal("boxes", *pair, 1) for pair in pairs]
        called += [judge(values)["verdict"] != "unclear" for values in gains]
    assert called / trials == pytest.approx([0.05, 0.05], abs=0.017)  # three standard errors


def test_pairing_finds_a_gain_that_the_seeds_spread_would_hide():
    rng = np.random.default_rng(0)
    base = rng.random((5, 1)) / 2 + np.linspace(0, 0.3, 4)
    noise = rng.normal(0, 0.002, (2, 5, 4))
    summary = summarise(
        runs_of(random=base, good=base + 0.02 + noise[0], twin=base + noise[1] - noise[1, :, 1:].mean())
    )
    assert tables.ranked(summary)[0] == "good"
    first, second = tables.verdicts(summary)
    assert first == "With these seeds, good is better than random, twin."
    assert "cannot be told apart from" in second
    assert tables.pair(summary, "random", "good")["verdict"] == "worse"


def test_labels_needed_and_equal_boxes_by_hand():
    runs = {
        ("random", 0): results_with([0.2, 0.3, 0.4], boxes=[100, 200, 300]),
        ("greedy", 0): results_with([0.2, 0.35, 0.45], boxes=[100, 400, 700]),
        ("poor", 0): results_with([0.2, 0.25, 0.39]),
    }
    summary = summarise(runs)
    greedy = summary["strategies"]["greedy"]
    assert greedy["needed"]["images"] == pytest.approx(dict(amount=25, share=25 / 30))
    assert greedy["needed"]["boxes"] == pytest.approx(dict(amount=550, share=550 / 300))
    assert greedy["gain"]["mean"] == pytest.approx(0.05)
    assert greedy["gain_at_equal_boxes"]["mean"] == pytest.approx(((0.25 - 0.3) + (0.3 - 0.4)) / 2)
    assert greedy["gain"]["low"] is None and greedy["gain"]["verdict"] == "unclear"
    assert tables.comparison_sheet(summary)[-1][-2:] == ["not reached"] * 2
    assert "One seed cannot" in tables.verdicts(summary)[0]


@given(st.lists(st.integers(0, 100), min_size=1, max_size=8), st.integers(0, 100))
def test_the_cost_to_reach_a_score_is_the_first_crossing(points, target):
    scores, costs, target = np.array(points) / 100, np.arange(1, len(points) + 1) ** 2, target / 100
    found = cost_to_reach(target, scores, costs)
    if scores.max() < target:
        assert found is None
    elif scores[0] >= target:
        assert found == costs[0]
    else:
        end = costs[np.argmax(scores >= target)]
        assert found == pytest.approx(optimize.brentq(lambda x: np.interp(x, costs, scores) - target, costs[0], end))


@given(st.lists(st.tuples(st.sampled_from(["random", "a", "b"]), st.integers(0, 2), st.integers(1, 4)), max_size=9))
def test_any_mix_of_seeds_and_lengths_gives_strict_json_and_a_table(shapes):
    rng = np.random.default_rng(len(shapes))
    runs = {
        (label, seed): results_with(rng.random(length).round(1), rng.integers(0, 3, length).cumsum())
        for label, seed, length in shapes
    }
    summary = json.loads(json.dumps(summarise(runs), allow_nan=False))
    for label, one in summary["strategies"].items():
        assert len(one["score"]) == min(len(runs[label, seed]["rounds"]) for seed in one["seeds"])
        assert one["gain"]["seeds"] <= sum(("random", seed) in runs for seed in one["seeds"])
    assert len(tables.comparison_sheet(summary)) == 1 + len({label for label, _ in runs})
    assert bool(tables.verdicts(summary)) == (len(summary["strategies"]) > 1)


def test_equal_runs_are_not_different_and_round_0_counts_only_where_starts_differ():
    same = np.random.default_rng(0).random((3, 3))
    assert summarise(runs_of(random=same, twin=same + 1e-16))["pairs"][0]["verdict"] == "unclear"
    for start, expected in (("a", 0.0), ("b", 0.1)):
        runs = {("random", 0): results_with([0.2, 0.5]), ("pool", 0): results_with([0.4, 0.5], start=start)}
        assert summarise(runs)["strategies"]["pool"]["gain"]["mean"] == pytest.approx(expected)


@pytest.mark.parametrize("metric", ["accuracy", "mIoU"])
def test_only_detection_is_counted_in_boxes(metric):
    summary = summarise({("random", 0): results_with([0.2, 0.5], metric=metric)})
    assert summary["metric"] == metric and "boxes" not in json.dumps(summary)


def test_seeds_as_users_type_them():
    typed = {"3": [0, 1, 2], "101-103": [101, 102, 103], "7,": [7], "1, 4 - 5,4": [1, 4, 5], "2–3": [2, 3], "0-0": [0]}
    assert {text: parse_seeds(text) for text in typed} == typed
    for text in ("0", "", "5-1", "-1", "a", "1.5", "999999999", "1-999999999"):
        with pytest.raises(PpalError, match="--seeds"):
            parse_seeds(text)
