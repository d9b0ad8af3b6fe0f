"""Results as rows of text and as sentences, which the terminal, the page and the benchmarks share."""

from collections.abc import Mapping
from typing import Any

from rich import box
from rich.bar import Bar
from rich.table import Table
from rich.text import Text

from ppal.errors import some
from ppal.results import OPEN_SET_RATES, Rounds, cost_names, metric_names

Sheet = list[list[str]]
"""A header, and then the rows."""

NOTHING = "-"


def number(value: Any, style: str = ".3f") -> str:
    return NOTHING if value is None else format(value, style)


def short(value: Any) -> str:
    """A score that explains a pick, of any type."""
    return format(value, ".3g") if isinstance(value, float) else NOTHING if value is None else str(value)


def interval(estimate: Mapping[str, Any], style: str = ".3f") -> str:
    half = "" if estimate["high"] is None else f" ±{estimate['high'] - estimate['mean']:.3f}"
    return number(estimate["mean"], style) + half


def rounds_sheet(rounds: Rounds, most_metrics: int | None = None) -> Sheet:
    columns = {"round": [str(at) for at in range(len(rounds))]}
    columns |= {cost: [number(one[cost], ",") for one in rounds] for cost in cost_names(rounds)}
    for name in metric_names(rounds)[:most_metrics]:
        columns[name.replace("_", " ")] = [number(one["metrics"].get(name)) for one in rounds]
    columns["picked"] = [f"{len(one['picked']):,}" for one in rounds]
    if any(one.get(rate) is not None for one in rounds for rate in OPEN_SET_RATES):
        columns["unknown"] = [f"{len(one.get('unknown') or ()):,}" for one in rounds]
        columns |= {rate.replace("_", " "): [number(one.get(rate)) for one in rounds] for rate in OPEN_SET_RATES}
    columns["seconds"] = [f"{sum(one['seconds'].values()):,.0f}" for one in rounds]
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def comparison_sheet(summary: Mapping[str, Any]) -> Sheet:
    """A row for each strategy, the largest gain first."""
    rows = []
    for label in ranked(summary):
        one = summary["strategies"][label]
        row = {"strategy": label, "seeds": str(len(one["seeds"]))}
        row[f"last {summary['metric']}"] = interval(one["score"][-1])
        for title, key in (("gain", "gain"), ("gain at equal boxes", "gain_at_equal_boxes")):
            if key in one:
                row[title] = NOTHING if label == summary["baseline"] else interval(one[key], "+.3f")
        row |= {f"{cost} needed": _needed(one["needed"][cost]) for cost in summary["costs"]}
        if OPEN_SET_RATES[0] in one:
            row["query precision"] = number(one[OPEN_SET_RATES[0]])
        rows.append(row)
    header = list(dict.fromkeys(title for row in rows for title in row))
    return [header, *([row.get(title, NOTHING) for title in header] for row in rows)]


def _needed(needed: Mapping[str, Any] | None) -> str:
    if needed is None or needed["amount"] is None:
        return "not reached" if needed else NOTHING
    return f"{needed['amount']:,.0f} ({number(needed['share'], '.0%')})"


def ranked(summary: Mapping[str, Any]) -> list[str]:
    return sorted(summary["strategies"], key=lambda label: -(summary["strategies"][label]["gain"]["mean"] or 0))


def comparison_key(summary: Mapping[str, Any]) -> str:
    """What the columns of `comparison_sheet` mean."""
    baseline, over = summary["baseline"], "the rounds after the first" if summary["first_round"] else "all rounds"
    return (
        f"± is a {summary['confidence']:.0%} confidence interval over the seeds. The gain is the difference from "
        f"{baseline} with the same seed, averaged over {over}. 'Needed' is where the mean curve first reaches "
        f"{baseline}'s last score, and its share of what {baseline} needs."
    )


def pair(summary: Mapping[str, Any], first: str, second: str) -> dict[str, Any]:
    """The test of `first` minus `second`."""
    found = next(one for one in summary["pairs"] if {one["first"], one["second"]} == {first, second})
    if found["first"] == first:
        return found
    turned = {"mean": "mean", "low": "high", "high": "low"}
    values = {key: None if found[old] is None else -found[old] for key, old in turned.items()}
    verdict = {"better": "worse", "worse": "better"}.get(found["verdict"], "unclear")
    return found | values | {"first": first, "second": second, "verdict": verdict}


def verdicts(summary: Mapping[str, Any]) -> list[str]:
    """A sentence for each strategy, on those that rank below it."""
    if summary["pairs"] and all(one["seeds"] < 2 for one in summary["pairs"]):
        return ["One seed cannot tell strategies apart: add seeds for intervals and verdicts."]
    order, lines = ranked(summary), []
    phrases = {"better": "is better than", "worse": "is worse than", "unclear": "cannot be told apart from"}
    for at, label in enumerate(order[:-1]):
        found = {other: pair(summary, label, other)["verdict"] for other in order[at + 1 :]}
        others = sorted(found, key=lambda other: other != summary["baseline"])
        groups = {verdict: [other for other in others if found[other] == verdict] for verdict in phrases}
        said = [f"{phrases[verdict]} {some(names, 8)}" for verdict, names in groups.items() if names]
        lines.append(f"With these seeds, {label} {', and '.join(said)}.")
    return lines


def missing_runs(summary: Mapping[str, Any]) -> list[str]:
    """The runs that the figures leave out."""
    names = {
        state: [run for run in summary.get("runs", ()) if run["state"] == state] for state in ("failed", "waiting")
    }
    lines = [f"Failed: {run['strategy']} with seed {run['seed']}: {run.get('error')}" for run in names["failed"]]
    waiting = some((f"{run['strategy']} with seed {run['seed']}" for run in names["waiting"]), 8)
    return lines + [f"Not finished, and left out: {waiting}."] * bool(waiting)


def for_terminal(sheet: Sheet) -> Table:
    table = Table(box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0))
    for title in sheet[0]:
        table.add_column(Text(title), justify="left" if title == "strategy" else "right", overflow="fold")
    for row in sheet[1:]:
        table.add_row(*map(Text, row))
    return table


def markdown(sheet: Sheet) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (sheet[0], ["---"] * len(sheet[0]), *sheet[1:]))


def rounds_table(results: Mapping[str, Any]) -> Table:
    """A row for each round, with the learning curve as bars where there is room."""
    rounds = results["rounds"]
    header, *rows = rounds_sheet(rounds, most_metrics=2)
    metrics = metric_names(rounds)
    if not metrics or "unknown" in header:
        return for_terminal([header, *rows])
    table = for_terminal([[*header, f"{metrics[0]}, 0 to 1"]])
    table.columns[-1].justify = "left"
    for row, one in zip(rows, rounds, strict=True):
        table.add_row(*row, Bar(1, 0, one["metrics"].get(metrics[0], 0), width=16))
    return table


def picks_table(results: Mapping[str, Any], most: int = 4) -> Table:
    """The first picks of each round, with the scores that explain them."""
    rounds = [(at, one) for at, one in enumerate(results["rounds"]) if one["picked"]]
    table = Table("round", "picked", *(rounds[0][1]["scores"][0] if rounds else ()), box=box.SIMPLE_HEAD)
    for at, one in rounds:
        for name, scores in list(zip(one["picked"], one["scores"], strict=True))[:most]:
            table.add_row(str(at), Text(name), *map(short, scores.values()))
    return table
