"""`ppal data check`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(help="Look at data sets.", no_args_is_help=True)


@app.command()
def check(path: Path, as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False) -> None:
    """Count a data set's images and boxes, and list its problems. Exits with 1 if one of them would stop a run."""
    from rich import box
    from rich.table import Table

    from ppal.cli.console import console
    from ppal.datasets import summarise

    summary = summarise(path)
    if as_json:
        print(json.dumps(asdict(summary)))
    else:
        table = Table("class", "boxes", "share", box=box.SIMPLE_HEAD)
        for name, boxes in summary.classes.items():
            table.add_row(name, f"{boxes:,}", f"{boxes / max(1, summary.boxes):.1%}")
        console.print(f"{summary.images:,} images, {summary.boxes:,} boxes, {len(summary.problems):,} problems", table)
        for problem in summary.problems:
            console.print(f"{'error' if problem.fatal else 'note'}: {problem}", soft_wrap=True)
    raise typer.Exit(int(any(problem.fatal for problem in summary.problems)))
