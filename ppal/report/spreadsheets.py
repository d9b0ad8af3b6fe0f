"""All the figures as CSV files, with none left out."""

import csv
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ppal.files import atomic
from ppal.report.grids import Runs
from ppal.results import OPEN_SET_RATES, Rounds
from ppal.spreadsheet import as_text

Rows = Iterator[dict[str, Any]]


def write_run(results: Mapping[str, Any], out: Path) -> list[str]:
    """Write a run's files, and return their names."""
    rounds = results["rounds"]
    sheets = {
        "rounds": partial(_rounds, rounds),
        "classes": partial(_classes, rounds),
        "picks": partial(_picks, results),
    }
    return [_write(out / f"{name}.csv", rows) for name, rows in sheets.items()]


def write_comparison(summary: Mapping[str, Any], runs: Runs, out: Path) -> list[str]:
    def of_runs(rows: Callable[[Rounds], Rows]) -> Rows:
        for (label, seed), results in runs.items():
            yield from ({"strategy": label, "seed": seed} | row for row in rows(results["rounds"]))

    sheets: dict[str, Callable[[], Iterable[Mapping[str, Any]]]] = {
        "strategies": partial(_strategies, summary),
        "curves": partial(_curves, summary),
        "pairs": lambda: summary["pairs"],
        "rounds": partial(of_runs, _rounds),
        "classes": partial(of_runs, _classes),
    }
    return [_write(out / f"{name}.csv", rows) for name, rows in sheets.items()]


def _prefixed(prefix: str, values: Mapping[str, Any] | None) -> dict[str, Any]:
    return {f"{prefix}_{key}": value for key, value in (values or {}).items()}


def _rounds(rounds: Rounds) -> Rows:
    for at, one in enumerate(rounds):
        row = {"round": at, "images": one["images"], "boxes": one["boxes"], **one["metrics"]}
        yield row | {rate: one[rate] for rate in OPEN_SET_RATES if rate in one} | _prefixed("seconds", one["seconds"])


def _classes(rounds: Rounds) -> Rows:
    for at, one in enumerate(rounds):
        scores, difficulty = one.get("per_class") or {}, one.get("class_difficulty") or {}
        for name in scores | difficulty:
            yield {"round": at, "class": name, "score": scores.get(name), "difficulty": difficulty.get(name)}


def _picks(results: Mapping[str, Any]) -> Rows:
    yield from ({"query": 0, "image": name} for name in results["initial"])
    for query, one in enumerate(results["rounds"], 1):
        unknown = set(one.get("unknown") or ())
        for name, scores in zip(one["picked"], one["scores"], strict=True):
            answer = {"unknown": int(name in unknown)} if "unknown" in one else {}
            yield {"query": query, "image": name} | answer | _prefixed("score", scores)


def _strategies(summary: Mapping[str, Any]) -> Rows:
    for label, one in summary["strategies"].items():
        row = {"strategy": label, "metric": summary["metric"], "seeds": len(one["seeds"])}
        row |= _prefixed("last", one["score"][-1])
        for key in ("gain", "gain_at_equal_boxes"):
            row |= _prefixed(key, one.get(key))
        for cost, needed in one["needed"].items():
            row |= _prefixed(f"{cost}_needed", needed)
        yield row | {rate: one[rate] for rate in OPEN_SET_RATES if rate in one}


def _curves(summary: Mapping[str, Any]) -> Rows:
    for label, one in summary["strategies"].items():
        for at, score in enumerate(one["score"]):
            row = {"strategy": label, "round": at} | {cost: one[cost][at] for cost in summary["costs"]}
            difference = one["difference"][at] if at < len(one["difference"]) else None
            yield row | _prefixed("score", score) | _prefixed("difference", difference)


def _write(path: Path, rows: Callable[[], Iterable[Mapping[str, Any]]]) -> str:
    """`rows` is called twice, first for the header. Excel needs the byte-order mark to read UTF-8."""
    header = list(dict.fromkeys(key for row in rows() for key in row))
    with (
        atomic(path) as scratch,
        scratch.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(as_text, header))
        writer.writerows([as_text(row.get(key)) for key in header] for row in rows())
    return path.name
