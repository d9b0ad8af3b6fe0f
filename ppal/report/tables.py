"""A run's results for the terminal."""

from collections.abc import Mapping
from typing import Any

from rich import box
from rich.bar import Bar
from rich.table import Table
from rich.text import Text


def cost_names(results: Mapping[str, Any]) -> list[str]:
    """What a run's labels are counted in."""
    return ["images"] if "accuracy" in results["rounds"][0]["metrics"] else ["images", "boxes"]


def rounds_table(results: Mapping[str, Any]) -> Table:
    """A row for each round, with the learning curve as bars."""
    rounds = results["rounds"]
    metrics = list(rounds[0]["metrics"])[:2]
    costs = cost_names(results)
    table = Table(box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0))
    for title in ("round", *costs, *metrics, "picked", "seconds"):
        table.add_column(title, justify="right")
    table.add_column(f"{metrics[0]}, 0 to 1")
    for number, one in enumerate(rounds):
        table.add_row(
            str(number),
            *(f"{one[cost]:,}" for cost in costs),
            *(f"{one['metrics'][name]:.3f}" for name in metrics),
            f"{len(one['picked']):,}",
            f"{sum(one['seconds'].values()):,.0f}",
            Bar(1, 0, one["metrics"][metrics[0]], width=16),
        )
    return table


def picks_table(results: Mapping[str, Any], most: int = 4) -> Table:
    """The first picks of each round, with the scores that explain them."""
    rounds = [(number, one) for number, one in enumerate(results["rounds"]) if one["picked"]]
    table = Table("round", "picked", *(rounds[0][1]["scores"][0] if rounds else ()), box=box.SIMPLE_HEAD)
    for number, one in rounds:
        for name, scores in list(zip(one["picked"], one["scores"], strict=True))[:most]:
            table.add_row(str(number), Text(name), *(f"{value:.3g}" for value in scores.values()))
    return table
