"""A run's picks as one picture, for the demo."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from ppal.arrays import spans
from ppal.datasets import Dataset
from ppal.report.figures import save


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
            row[at].imshow(shown.images.rgb(at))
            reason = "".join(f", {name} {value:.3g}" for name, value in list(one["scores"][at].items())[:1])
            row[at].set_title(f"{shown.images.names[at]}\nround {number}{reason}", fontsize=8, parse_math=False)
            for (x1, y1, x2, y2), label in zip(shown.boxes[span], shown.labels[span], strict=True):
                row[at].add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, color=f"C{label}"))
                style = {"facecolor": f"C{label}", "linewidth": 0, "pad": 1}
                row[at].text(x1, y1, shown.classes[label], color="w", size=6, va="top", bbox=style, parse_math=False)
    save(figure, path, dpi=110)
