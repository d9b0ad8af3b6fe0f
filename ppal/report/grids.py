"""Values by class or by phase, as grids that both the page and the figures draw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppal.arrays import Floats
from ppal.results import Rounds, metric_names

Runs = Mapping[tuple[str, int], Mapping[str, Any]]
"""Results by strategy and seed."""

_MAX_ROUNDS = 16


@dataclass(frozen=True)
class Grid:
    title: str
    across: str  # what the columns are
    columns: list[str]
    rows: list[str]
    values: Floats  # (rows, columns), NaN where there is none
    high_is_bad: bool = False
    left_out: int = 0

    @classmethod
    def of(cls, title: str, across: str, columns: Mapping[str, Mapping[str, float]], **more: Any) -> Grid:
        rows = list(dict.fromkeys(row for column in columns.values() for row in column))
        values = np.array([[column.get(row) for column in columns.values()] for row in rows], float)
        return cls(title, across, list(columns), rows, values.reshape(len(rows), len(columns)), **more)

    def worst(self, most: int) -> Grid:
        """At most this many rows, the worst on average first."""
        known = np.isfinite(self.values)
        means = np.where(known, self.values, 0).sum(1) / known.sum(1).clip(1)
        kept = np.argsort(-means if self.high_is_bad else means, kind="stable")[:most]
        rows = [self.rows[row] for row in kept]
        return replace(self, rows=rows, values=self.values[kept], left_out=len(self.rows) - len(rows))


def spread[T](items: Sequence[T], most: int) -> list[T]:
    """At most this many, evenly spaced and ending with the last."""
    return [items[at] for at in np.linspace(len(items) - 1, 0, min(most, len(items))).round().astype(int)[::-1]]


def class_score_name(rounds: Rounds) -> str:
    """What `per_class` holds."""
    main = next(iter(metric_names(rounds)), "score")
    return {"mIoU": "IoU"}.get(main, main)


def class_grids(rounds: Rounds) -> dict[str, Grid]:
    """Each class's score and its difficulty over the rounds, where the run has them."""
    grids = {}
    kinds = ("per-class", "per_class", class_score_name(rounds)), ("difficulty", "class_difficulty", "Difficulty")
    for name, key, title in kinds:
        if columns := [(str(at), one[key]) for at, one in enumerate(rounds) if one.get(key)]:
            title = f"{title[0].upper()}{title[1:]} by class"
            grids[name] = Grid.of(title, "round", dict(spread(columns, _MAX_ROUNDS)), high_is_bad=key != "per_class")
    return grids


def seconds_grid(rounds: Rounds) -> Grid:
    return Grid.of("Time by phase", "round", {str(at): one["seconds"] for at, one in enumerate(rounds)})


def last_class_grid(runs: Runs) -> Grid:
    """Each strategy's last score for each class, as a mean over the seeds that have that class."""
    scores: dict[str, dict[str, list[float]]] = {}
    for (label, _), results in runs.items():
        for name, value in results["rounds"][-1]["per_class"].items():
            scores.setdefault(label, {}).setdefault(name, []).append(value)
    columns = {label: {name: sum(all_) / len(all_) for name, all_ in one.items()} for label, one in scores.items()}
    score = class_score_name([results["rounds"][-1] for results in runs.values()])
    return Grid.of(f"Last {score} by class", "strategy", columns)


def mean_seconds_grid(runs: Runs) -> Grid:
    """Each strategy's seconds a run. The first training is left out, since one run does it for the others."""
    columns: dict[str, dict[str, float]] = {label: {"train": 0} for label, _ in runs}
    for (label, _), results in runs.items():
        count = sum(other == label for other, _ in runs)
        for at, one in enumerate(results["rounds"]):
            for phase, seconds in one["seconds"].items():
                if at or phase != "train":
                    columns[label][phase] = columns[label].get(phase, 0) + seconds / count
    return Grid.of("Time by phase, without the first training", "strategy", columns)
