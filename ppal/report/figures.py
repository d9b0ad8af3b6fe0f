"""Figures at the size and in the type of a paper's column."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ppal.files import atomic
from ppal.report.grids import Grid, spread
from ppal.results import Rounds, cost_names, metric_names

# Okabe and Ito's colours, which readers with colour blindness can tell apart, and then three of Paul Tol's.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#332288", "#999933", "#882255")
_HEAT = colormaps["Blues"], colormaps["Oranges"]
_MARKERS = "os^Dv<>P"
_PANEL = 3.4, 2.6  # inches
_MAX_CLASSES = 40
_STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 3.5,
    "figure.constrained_layout.use": True,
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "svg.fonttype": "none",
    "text.parse_math": False,  # a name with dollar signs is a name
    "text.usetex": False,
}


@contextmanager
def styled() -> Iterator[None]:
    """For building a figure and for saving it, since Matplotlib makes some of its text only then."""
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


@styled()
def save(figure: Figure, path: Path, dpi: int = 200) -> None:
    with atomic(path) as scratch:
        figure.savefig(scratch, dpi=dpi)


@styled()
def as_svg(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return buffer.getvalue()


def heat_colours(grid: Grid) -> Any:
    return _HEAT[grid.high_is_bad]


def line_styles(labels: Sequence[str], baseline: str | None = None) -> dict[str, dict[str, Any]]:
    others = [label for label in labels if label != baseline]
    styles: dict[str, dict[str, Any]] = {
        label: {"color": COLOURS[at % len(COLOURS)], "marker": _MARKERS[at % len(_MARKERS)]}
        for at, label in enumerate(others)
    }
    return styles | ({baseline: {"color": "#444444", "marker": "x", "linestyle": "--"}} if baseline else {})


def draw_strategies(
    axes: Axes, summary: Mapping[str, Any], cost: str, styles: Mapping[str, Mapping[str, Any]], key: str = "score"
) -> None:
    """Each strategy's mean `score` or `difference` against a cost, in a band that is its confidence interval."""
    for label, one in summary["strategies"].items():
        mean, low, high = (np.array([point[end] for point in one[key]], float) for end in ("mean", "low", "high"))
        spent = one[cost][: len(mean)]
        axes.plot(spent, mean, label=label, **styles[label])
        axes.fill_between(spent, low, high, color=styles[label]["color"], alpha=0.1, linewidth=0)
    _dress(axes, cost)


def add_legend(figure: Figure) -> None:
    """One legend under all the panels."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    across = max(1, int(figure.get_figwidth() / (0.6 + 0.065 * max(map(len, entries)))))
    figure.set_figheight(figure.get_figheight() + 0.2 * -(-len(entries) // across))
    figure.legend(list(entries.values()), list(entries), loc="outside lower center", ncols=across)


@styled()
def run_curves(rounds: Rounds) -> Figure:
    """The first two metrics against each cost."""
    figure, panels = _panels(cost_names(rounds))
    for cost, axes in panels.items():
        for metric, style in line_styles(metric_names(rounds)[:2]).items():
            points = [(one[cost], one["metrics"][metric]) for one in rounds if metric in one["metrics"]]
            axes.plot(*zip(*points, strict=True), label=metric.replace("_", " "), **style)
        _dress(axes, cost)
    figure.axes[0].set_ylabel("score")
    add_legend(figure)
    return figure


@styled()
def comparison_curves(summary: Mapping[str, Any], key: str) -> Figure:
    """`score` against each cost, or `difference` against images."""
    figure, panels = _panels(summary["costs"] if key == "score" else ["images"])
    for cost, axes in panels.items():
        draw_strategies(axes, summary, cost, line_styles(list(summary["strategies"]), summary["baseline"]), key)
    figure.axes[0].set_ylabel(summary["metric"] + f" minus {summary['baseline']}'s" * (key != "score"))
    add_legend(figure)
    return figure


@styled()
def heat_map(grid: Grid) -> Figure:
    grid = grid.worst(_MAX_CLASSES)
    names, columns = [_label(name) for name in grid.rows], [_label(name) for name in grid.columns]
    width = 1.6 + 0.07 * max(map(len, names)) + 0.35 * len(columns)
    figure = Figure(figsize=(max(width, _PANEL[0]), 1.2 + 0.05 * max(map(len, columns)) + 0.16 * len(names)))
    axes = figure.subplots()
    figure.colorbar(axes.pcolormesh(grid.values, cmap=heat_colours(grid), vmin=0, vmax=1))
    slanted: Any = {"rotation": 40, "ha": "right"} if grid.across == "strategy" else {}
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns, **slanted)
    axes.set_yticks(np.arange(len(names)) + 0.5, names)
    part = f"\nthe worst {len(names)} of {len(names) + grid.left_out:,}" * bool(grid.left_out)
    axes.set(xlabel=grid.across, title=grid.title + part, ylim=(len(names), 0))
    return figure


@styled()
def time_bars(grid: Grid) -> Figure:
    ticks = spread(range(len(grid.columns)), 40)
    figure = Figure(figsize=(2 * _PANEL[0], 0.6 + 0.2 * len(ticks)))
    axes, seconds = figure.subplots(), np.nan_to_num(grid.values)
    for at, (phase, widths, ends) in enumerate(zip(grid.rows, seconds, seconds.cumsum(0), strict=True)):
        axes.barh(range(len(widths)), widths, left=ends - widths, label=phase, color=COLOURS[at % len(COLOURS)])
    axes.set_yticks(ticks, [_label(grid.columns[at]) for at in ticks])
    axes.set(xlabel="seconds", ylabel=grid.across * (grid.across == "round"), ylim=(len(grid.columns) - 0.4, -0.6))
    axes.use_sticky_edges = False
    axes.set_xlim(left=0)
    axes.grid(axis="x")
    add_legend(figure)
    return figure


def _panels(costs: Sequence[str]) -> tuple[Figure, dict[str, Axes]]:
    figure = Figure(figsize=(_PANEL[0] * len(costs), _PANEL[1]))
    return figure, dict(zip(costs, figure.subplots(1, len(costs), sharey=True, squeeze=False)[0], strict=True))


def _dress(axes: Axes, cost: str) -> None:
    axes.set_xlabel(f"labelled {cost}")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 4, 5, 10]))
    axes.grid()


def _label(name: str, most: int = 32) -> str:
    """A name on one short line, without the characters that a font or an SVG file cannot hold."""
    name = "".join(letter if letter.isprintable() else "?" for letter in name[: most + 1])
    return name if len(name) <= most else f"{name[: most - 1]}…"
