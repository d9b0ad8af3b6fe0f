"""`ppal demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option


def demo(work_dir: Annotated[Path, Option(help="Where the scenes and the run go.")] = Path("work_dirs/demo")) -> None:
    """A real PPAL run on generated scenes of handwritten digits. Needs no network and no GPU."""
    from ppal.cli.console import Bars, console
    from ppal.datasets.digits import write_digit_scenes
    from ppal.loop import experiment
    from ppal.report import pictures, tables

    console.print("Drawing scenes of handwritten digits, in which 6 to 9 are rare.")
    write_digit_scenes(work_dir / "scenes")
    outcome = experiment.run("ppal::quick/demo.py", None, {"al.data": str(work_dir / "scenes")}, work_dir, Bars())
    curve, picks = work_dir / "learning-curve.png", work_dir / "picks.png"
    pictures.save_learning_curve(outcome.results, curve)
    pictures.save_picks(outcome.results, outcome.labelled, picks)
    console.print(tables.picks_table(outcome.results), tables.rounds_table(outcome.results))
    console.print(f"Learning curve: {curve}\nPicked images:  {picks}", soft_wrap=True)
