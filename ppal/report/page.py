"""The report: one HTML page that loads nothing and runs no script, with CSV files and figures beside it."""

from base64 import b64encode
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from ppal.datasets import Dataset
from ppal.files import write_bytes
from ppal.report import figures, grids, spreadsheets, tables
from ppal.report.grids import Grid
from ppal.report.replacing import PAGE_FILE, replacing
from ppal.report.thumbnails import MAX_CARDS, galleries
from ppal.results import Rounds, cost_names, metric_names

_MAX_CLASS_ROWS = 400  # in the grids of one kind, over a whole page
_CURVES = {"learning-curve": "score", "difference": "difference"}


class Outcome(Protocol):
    """A run or a project: the content of its `results.json`, and its labelled images if they can be found."""

    @property
    def results(self) -> Mapping[str, Any]: ...

    @property
    def labelled(self) -> Dataset | None: ...


def write_run(title: str, kind: str, outcome: Outcome, out: Path) -> Path:
    """Write the report of a run or a project into the folder `out`, and return the page's path."""
    rounds = outcome.results["rounds"]
    drawn = {"learning-curve": figures.run_curves(rounds)} if metric_names(rounds) else {}
    if (seconds := grids.seconds_grid(rounds)).rows:
        drawn["time"] = figures.time_bars(seconds)
    heat_maps = {name: figures.heat_map(grid) for name, grid in grids.class_grids(rounds).items()}
    parts = {"facts": _run_facts(outcome.results), "run": _details(outcome, 1)}
    with replacing(out) as scratch:
        files = spreadsheets.write_run(outcome.results, scratch) + _save(drawn | heat_maps, scratch)
        _render("run.html", scratch, drawn, title=title, kind=kind, files=files, **parts)
    return out / PAGE_FILE


def write_comparison(
    title: str,
    summary: Mapping[str, Any],
    runs: grids.Runs,
    examples: Iterable[tuple[tuple[str, int], Outcome]],
    out: Path,
) -> Path:
    """`runs` are the results behind `summary`, and `examples` one run of each strategy, whose picks are shown."""
    order, drawn, heat_maps = tables.ranked(summary), {}, {}
    if order:
        drawn = {name: figures.comparison_curves(summary, key) for name, key in _CURVES.items()}
        drawn["time"] = figures.time_bars(grids.mean_seconds_grid(runs))
    if (classes := grids.last_class_grid(runs)).rows:
        heat_maps["per-class"] = figures.heat_map(classes)
    seeds = {seed for one in summary["strategies"].values() for seed in one["seeds"]}
    facts = {"strategies": len(order), "seeds": len(seeds), "finished runs": len(runs), "metric": summary["metric"]}
    with replacing(out) as scratch:
        _render(
            "comparison.html",
            scratch,
            drawn,
            title=title,
            kind="Comparison",
            files=spreadsheets.write_comparison(summary, runs, scratch) + _save(drawn | heat_maps, scratch),
            facts=facts if order else {},
            summary=summary,
            order=order,
            classes=classes.worst(_MAX_CLASS_ROWS // 4),
            examples={key: _details(outcome, len(order) or 1) for key, outcome in examples},
        )
    return out / PAGE_FILE


def _run_facts(results: Mapping[str, Any]) -> dict[str, str]:
    rounds: Rounds = results["rounds"]
    if not rounds:
        return {"first images": f"{len(results['initial']):,}"}
    facts = {f"labelled {cost}": f"{rounds[-1][cost]:,}" for cost in cost_names(rounds)}
    for name in metric_names(rounds)[:2]:
        last = next(one["metrics"][name] for one in reversed(rounds) if name in one["metrics"])
        facts[f"last {name.replace('_', ' ')}"] = tables.number(last)
    return facts | {"queries": str(sum(bool(one["picked"]) for one in rounds))}


def _details(outcome: Outcome, runs_on_page: int) -> dict[str, Any]:
    rounds = outcome.results["rounds"]
    shown, left_out = galleries(outcome.results, outcome.labelled, MAX_CARDS // runs_on_page)
    cards = [card for gallery in shown for card in gallery.cards]
    return {
        "sheet": tables.rounds_sheet(rounds),
        "grids": [grid.worst(_MAX_CLASS_ROWS // max(4, runs_on_page)) for grid in grids.class_grids(rounds).values()],
        "galleries": shown,
        "queries_left_out": left_out,
        "cards": len(cards),
        "lost": sum(not card.jpeg for card in cards),
    }


def _save(drawn: Mapping[str, Figure], out: Path) -> list[str]:
    paths = {out / f"{name}.{suffix}": figure for name, figure in drawn.items() for suffix in ("pdf", "png")}
    for path, figure in paths.items():
        figures.save(figure, path)
    return [path.name for path in paths]


def _cell_style(value: float, grid: Grid) -> str:
    """The colour map stops short of its darkest, so that dark text stays legible."""
    return f"background:{to_hex(figures.heat_colours(grid)(0.6 * value))}" if np.isfinite(value) else ""


def _render(template: str, out: Path, drawn: Mapping[str, Figure], **values: Any) -> None:
    loader = PackageLoader("ppal.report")
    jinja = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.filters |= {"base64": lambda content: b64encode(content).decode(), "cell_style": _cell_style}
    jinja.globals["tables"] = tables
    pictures = {name: (figures.as_svg(figure), figure.get_figwidth()) for name, figure in drawn.items()}
    html = jinja.get_template(template).render(figures=pictures, **values)
    write_bytes(out / PAGE_FILE, html.encode(errors="backslashreplace"))
