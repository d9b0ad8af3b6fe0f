"""`ppal data check`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
lazy from rich import box
lazy from rich.table import Table

lazy from ppal.cli.console import Bars, console
lazy from ppal.datasets import summarise

app = typer.Typer(help="Look at data sets.", no_args_is_help=True)


@app.command()
def check(
    path: Path,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    ignore: Annotated[int | None, typer.Option(help="The value in masks that is no class.")] = None,
) -> None:
    """Count a data set's images and boxes, and list its problems. Exits with 1 if one of them would stop a run."""
    summary = summarise(path, ignore, Bars(aside=as_json))
    if as_json:
        print(json.dumps(asdict(summary)))
    else:
        unit, total = "pixels" if summary.task == "segmentation" else "boxes", sum(summary.classes.values())
        table = Table("class", unit, "share", box=box.SIMPLE_HEAD)
        for name, count in summary.classes.items():
            table.add_row(name, f"{count:,}", f"{count / max(1, total):.1%}")
        console.print(f"{summary.images:,} images, {total:,} {unit}, {len(summary.problems):,} problems", table)
        for problem in summary.problems:
            console.print(f"{'error' if problem.fatal else 'note'}: {problem}", soft_wrap=True)
    raise typer.Exit(int(any(problem.fatal for problem in summary.problems)))
