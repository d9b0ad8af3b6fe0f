"""A comparison's `comparison.json`. All its figures come from the `results.json` of the runs that it lists."""

import json
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ppal.errors import PpalError, explained, unknown
from ppal.files import write_bytes
from ppal.loop.comparison.layout import BASELINE, SUMMARY_FILE, check_label, run_folder
from ppal.loop.comparison.statistics import CONFIDENCE, Curve, analyse
from ppal.loop.ledger import RESULTS_FILE
from ppal.results import OPEN_SET_RATES, cost_names, metric_names

FORMAT_VERSION = 1

RunKey = tuple[str, int]
"""A strategy's label and a seed."""


def read_results(folder: Path, label: str, seed: int) -> dict[str, Any]:
    """A run's `results.json`, with no rounds if there is none yet."""
    path = run_folder(folder, label, seed) / RESULTS_FILE
    with explained(f"cannot read {path}; delete it, and the comparison writes it again"):
        return json.loads(path.read_bytes()) if path.exists() else {"initial": [], "rounds": []}


def summarise(runs: Mapping[RunKey, Mapping[str, Any]], metric: str | None = None) -> dict[str, Any]:
    """The statistics of finished runs, from their results."""
    rounds = [one for results in runs.values() for one in results["rounds"]]
    shared = [name for name in metric_names(rounds) if all(name in one["metrics"] for one in rounds)]
    if rounds and metric and metric not in shared:
        raise unknown("metric", metric, shared)
    metric, costs = metric or next(iter(shared), None), cost_names(rounds)
    curves: dict[str, dict[int, Curve]] = {}
    for (label, seed), results in runs.items():
        scores = np.array([one["metrics"][metric] for one in results["rounds"]])
        spent = {cost: np.array([one[cost] for one in results["rounds"]]) for cost in costs}
        curves.setdefault(label, {})[seed] = Curve(scores, spent)
    # Where each seed's runs start from one set, no strategy has acted in round 0, which would only dilute its gain.
    starts = {(seed, frozenset(results["initial"])) for (_, seed), results in runs.items()}
    first_round = int(len(starts) == len({seed for _, seed in runs}) and len(rounds) > len(runs))
    summary: dict[str, Any] = {"version": FORMAT_VERSION, "baseline": BASELINE, "metric": metric, "costs": costs}
    summary |= {"confidence": CONFIDENCE, "first_round": first_round} | analyse(curves, BASELINE, first_round)
    for label, by_seed in curves.items():
        queries = [one for seed in by_seed for one in runs[label, seed]["rounds"]]
        if rates := [one[OPEN_SET_RATES[0]] for one in queries if one.get(OPEN_SET_RATES[0]) is not None]:
            summary["strategies"][label][OPEN_SET_RATES[0]] = float(np.mean(rates))
    return summary


class Record:
    """The runs that a comparison has been asked for in all its sittings, and the results of those that finished."""

    def __init__(self, folder: Path, metric: str | None = None) -> None:
        self.folder, self.metric = folder, metric
        self.finished: dict[RunKey, dict[str, Any]] = {}
        self._states: dict[RunKey, dict[str, Any]] = {}
        if (path := folder / SUMMARY_FILE).exists():
            with explained(f"cannot read {path}; delete it, and the comparison writes it again"):
                stored = json.loads(path.read_bytes())
                if stored["version"] > FORMAT_VERSION:
                    raise PpalError(f"{path} has format {stored['version']}; upgrade ppal to open it")
                self.metric = metric or stored["metric"]
                for run in stored["runs"]:
                    check_label(run["strategy"])
                    key = run["strategy"], int(run["seed"])
                    if run_folder(folder, *key).exists():  # deleting a run's folder takes it out
                        self.note(key, run["state"], run.get("error"))

    def note(self, key: RunKey, state: str, error: str | None = None) -> None:
        """`state` is `waiting`, `finished` or `failed`."""
        self.finished.pop(key, None)
        if state == "finished":
            results = read_results(self.folder, *key)
            if results["rounds"]:
                self.finished[key] = _without_picks(results)
            else:
                state = "waiting"
        self._states[key] = {"strategy": key[0], "seed": key[1], "state": state} | ({"error": error} if error else {})

    def summary(self) -> dict[str, Any]:
        runs = {key: self.finished[key] for key in _baseline_first(self._states) if key in self.finished}
        return summarise(runs, self.metric) | {"runs": list(self._states.values())}

    def publish(self) -> dict[str, Any]:
        summary = self.summary()
        write_bytes(self.folder / SUMMARY_FILE, json.dumps(summary, indent=1).encode())
        return summary


def _baseline_first(keys: Iterable[RunKey]) -> list[RunKey]:
    return sorted(keys, key=lambda key: key[0] != BASELINE)


def _without_picks(results: Mapping[str, Any]) -> dict[str, Any]:
    """All runs are held at once, and the picks are most of their size. The initial set shrinks to its checksum."""
    rounds = [{key: one[key] for key in one if key not in ("picked", "scores", "unknown")} for one in results["rounds"]]
    return {"initial": [zlib.crc32(ascii(sorted(results["initial"])).encode())], "rounds": rounds}
