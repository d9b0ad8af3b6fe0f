"""A run's results as PNG files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image, ImageOps

from ppal.arrays import spans
from ppal.datasets import Dataset
from ppal.files import atomic
from ppal.report.tables import cost_names


def save_learning_curve(results: Mapping[str, Any], path: Path) -> None:
    """The first two metrics against labelled images, and for detection against labelled boxes."""
    rounds = results["rounds"]
    costs = cost_names(results)
    figure = Figure(figsize=(4.5 * len(costs), 3.6), layout="constrained")
    for axes, cost in zip(figure.subplots(1, len(costs), sharey=True, squeeze=False)[0], costs, strict=True):
        for metric in list(rounds[0]["metrics"])[:2]:
            axes.plot([one[cost] for one in rounds], [one["metrics"][metric] for one in rounds], "o-", label=metric)
        axes.set(xlabel=f"labelled {cost}", ylim=(0, 1))
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")
    _save(figure, path)


def save_picks(results: Mapping[str, Any], labelled: Dataset, path: Path, most: int = 8) -> None:
    """A row for each query: its first images, with the labels that they were given and their first score."""
    queries = [one for one in results["rounds"] if one["picked"]]
    figure = Figure(figsize=(2 * most, 1.9 * len(queries)), layout="constrained")
    grid = figure.subplots(len(queries), most, squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    for number, (row, one) in enumerate(zip(grid, queries, strict=True)):
        shown = labelled.take(labelled.images.named(one["picked"][:most]))
        for at, span in enumerate(spans(shown.counts)):
            with Image.open(shown.images.paths[at]) as image:
                row[at].imshow(ImageOps.exif_transpose(image).convert("RGB"))
            reason = "".join(f", {name} {value:.3g}" for name, value in list(one["scores"][at].items())[:1])
            row[at].set_title(f"{shown.images.names[at]}\nround {number}{reason}", fontsize=8, parse_math=False)
            for (x1, y1, x2, y2), label in zip(shown.boxes[span], shown.labels[span], strict=True):
                row[at].add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, color=f"C{label}"))
                style = {"facecolor": f"C{label}", "linewidth": 0, "pad": 1}
                row[at].text(x1, y1, shown.classes[label], color="w", size=6, va="top", bbox=style, parse_math=False)
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    with atomic(path) as scratch:
        figure.savefig(scratch, dpi=110)
