"""What learning curves say. The seed is the unit throughout: intervals are Student's, and differences are paired."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

from ppal.arrays import Floats

CONFIDENCE = 0.95
_ROUNDING = 1e-12  # scores that differ by less are the same


@dataclass(frozen=True)
class Curve:
    """One run: its score and its costs (`images`, `boxes`) in each round."""

    scores: Floats
    costs: Mapping[str, Floats]

    def __len__(self) -> int:
        return len(self.scores)


Runs = Mapping[int, Curve]
"""One strategy's curves, by seed."""


def estimate(values: Sequence[float] | Floats) -> dict[str, Any]:
    """The mean of one value a seed, and its interval. Without two seeds there is no interval."""
    count = len(values)
    mean = float(np.mean(values)) if count else None
    if mean is None or count == 1:
        return {"mean": mean, "low": None, "high": None}
    half = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2) * np.std(values, ddof=1) / np.sqrt(count))
    return {"mean": mean, "low": mean - half, "high": mean + half}


def judge(differences: Sequence[float]) -> dict[str, Any]:
    """A paired t-test. The verdict is `better` or `worse` if the interval is clear of zero, and else `unclear`."""
    found = estimate(differences)
    found.update(seeds=len(differences), deviation=None, p=None, verdict="unclear")
    if len(differences) > 1:
        found["deviation"] = float(np.std(differences, ddof=1))
        error = max(found["deviation"] / np.sqrt(len(differences)), _ROUNDING)
        found["p"] = float(2 * stdtr(len(differences) - 1, -abs(found["mean"]) / error))
        if found["p"] < 1 - CONFIDENCE:
            found["verdict"] = "better" if found["mean"] > 0 else "worse"
    return found


def gain(curve: Curve, other: Curve, first_round: int) -> float | None:
    """The mean difference over the rounds that both have, from `first_round` on."""
    rounds = slice(first_round, min(len(curve), len(other)))
    differences = curve.scores[rounds] - other.scores[rounds]
    return float(differences.mean()) if len(differences) else None


def gain_at_equal(cost: str, curve: Curve, other: Curve, first_round: int) -> float | None:
    """The mean difference at the costs of both runs' rounds, where both curves reach. They are joined by lines."""
    mine, theirs = curve.costs[cost], other.costs[cost]
    points = np.union1d(mine[first_round:], theirs[first_round:])
    points = points[(points >= max(mine[0], theirs[0])) & (points <= min(mine[-1], theirs[-1]))]
    differences = np.interp(points, mine, curve.scores) - np.interp(points, theirs, other.scores)
    return float(differences.mean()) if len(points) else None


def cost_to_reach(target: float, scores: Floats, costs: Floats) -> float | None:
    """Where the line through the points first reaches `target`, or None if it never does."""
    reached = np.flatnonzero(scores >= target - _ROUNDING)
    if not len(reached):
        return None
    last_step = slice(max(0, reached[0] - 1), reached[0] + 1)
    return float(np.interp(target, scores[last_step], costs[last_step]))


def mean_curve(curves: Sequence[Curve]) -> Curve:
    """It ends with the shortest run: later rounds would be a mean of the runs that did not stop."""
    length = min(map(len, curves))
    costs = {name: np.mean([curve.costs[name][:length] for curve in curves], 0) for name in curves[0].costs}
    return Curve(np.mean([curve.scores[:length] for curve in curves], 0), costs)


def analyse(strategies: Mapping[str, Runs], baseline: str, first_round: int) -> dict[str, Any]:
    """The sections `strategies` and `pairs` of `comparison.json`.

    An estimate is `{mean, low, high}`, with `null` for what the seeds do not give. A test adds `seeds`, `deviation`,
    `p` and `verdict` (`better`, `worse` or `unclear`). The file has these keys:

    - `version`, `baseline`, `metric`, `costs`, `confidence`, and `first_round`, the first that counts in a gain.
    - `strategies.NAME`: `seeds`; for each round `images`, `boxes`, and the estimates `score` and `difference`; the
      tests `gain` and `gain_at_equal_boxes`; and `needed.images` and `needed.boxes`, each `{amount, share}`, which are
      `null` if not reached. Only detection has the keys on boxes.
    - `pairs`: a test of `first` minus `second`, for each pair.
    - `runs`: `strategy`, `seed`, `state` (`finished`, `waiting` or `failed`) and `error`.

    Where strategies have different seeds, a difference uses those that both have. Where runs have different lengths, a
    mean curve ends with its shortest run, and a gain uses the rounds that both runs have. With a budget in boxes, a
    round's images and boxes are means over the seeds.
    """
    described = {
        label: _describe(runs, strategies.get(baseline, {}), first_round) for label, runs in strategies.items()
    }
    pairs = [
        {"first": first, "second": second} | _judged([gain(a, b, first_round) for a, b in _paired(one, other)])
        for (second, other), (first, one) in combinations(strategies.items(), 2)
    ]
    return {"strategies": described, "pairs": pairs}


def _paired(runs: Runs, others: Runs) -> list[tuple[Curve, Curve]]:
    return [(runs[seed], others[seed]) for seed in sorted(runs) if seed in others]


def _judged(differences: Sequence[float | None]) -> dict[str, Any]:
    return judge([value for value in differences if value is not None])


def _describe(runs: Runs, baseline: Runs, first_round: int) -> dict[str, Any]:
    mean, pairs = mean_curve(list(runs.values())), _paired(runs, baseline)
    shared_rounds = min((len(curve) for pair in pairs for curve in pair), default=0)
    described = {
        "seeds": sorted(runs),
        **{name: values.tolist() for name, values in mean.costs.items()},
        "score": [estimate([curve.scores[at] for curve in runs.values()]) for at in range(len(mean))],
        "difference": [estimate([a.scores[at] - b.scores[at] for a, b in pairs]) for at in range(shared_rounds)],
        "gain": _judged([gain(a, b, first_round) for a, b in pairs]),
        "needed": {name: _needed(name, pairs) for name in mean.costs},
    }
    if "boxes" in mean.costs:
        described["gain_at_equal_boxes"] = _judged([gain_at_equal("boxes", a, b, first_round) for a, b in pairs])
    return described


def _needed(cost: str, pairs: Sequence[tuple[Curve, Curve]]) -> dict[str, float | None] | None:
    """The cost at which the mean curve reaches the baseline's last score, and its share of the baseline's own."""
    if not pairs:
        return None
    means = [mean_curve(side) for side in zip(*pairs, strict=True)]
    amount, usual = (cost_to_reach(means[1].scores[-1], mean.scores, mean.costs[cost]) for mean in means)
    return {"amount": amount, "share": amount / usual if amount is not None and usual else None}
