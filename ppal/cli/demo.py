"""`ppal demo`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

lazy from ppal.api.experiment import Experiment
lazy from ppal.cli.console import Bars, console
lazy from ppal.datasets.digits import write_digit_folders, write_digit_scenes
lazy from ppal.report import figures, pictures, tables


class Task(StrEnum):
    detection = "detection"
    classification = "classification"


def demo(
    task: Annotated[Task, Option(help="Find digits in scenes, or classify single ones.")] = Task.detection,
    work_dir: Annotated[Path | None, Option(help="Where the images and the run go. Default: under work_dirs/.")] = None,
) -> None:
    """A real PPAL run on handwritten digits. Needs no network and no GPU."""
    write, name = (write_digit_scenes, "demo") if task == Task.detection else (write_digit_folders, "demo-classifier")
    work_dir = work_dir or Path("work_dirs", name)
    console.print("Drawing handwritten digits, of which 6 to 9 are rare.")
    write(work_dir / "images")
    experiment = Experiment(work_dir / "images", strategy="ppal", work_dir=work_dir, config=f"ppal::quick/{name}.py")
    experiment.run(progress=Bars())
    outcome = experiment.outcome
    curve, picks = work_dir / "learning-curve.png", work_dir / "picks.png"
    figures.save(figures.run_curves(outcome.results["rounds"]), curve)
    assert outcome.labelled is not None  # a run that has just ended has its images
    pictures.save_picks(outcome.results, outcome.labelled, picks)
    console.print(tables.picks_table(outcome.results), tables.rounds_table(outcome.results))
    console.print(f"Learning curve: {curve}\nPicked images:  {picks}", soft_wrap=True)
