"""`ppal run`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ppal.cli import options as shared
lazy from ppal.api.experiment import Experiment
lazy from ppal.cli.console import Bars, console
lazy from ppal.report.tables import rounds_table


def run(
    config: shared.Config = None,
    data: shared.Data = None,
    val_data: shared.ValData = None,
    detector: shared.Detector = None,
    model: shared.Model = None,
    frozen: shared.Frozen = False,
    semi_supervised: shared.SemiSupervised = False,
    initial: shared.Initial = None,
    initial_strategy: shared.InitialStrategy = None,
    known: shared.Known = None,
    budget: shared.Budget = None,
    rounds: shared.Rounds = None,
    flip: shared.Flip = None,
    warm_start: shared.WarmStart = None,
    checkpoint: shared.Checkpoint = None,
    target: shared.Target = None,
    cfg_options: shared.CfgOptions = None,
    strategy: Annotated[str | None, Option(help="See `ppal strategies`. Default: auto.")] = None,
    seed: Annotated[int | None, Option(help="Default: 0.")] = None,
    work_dir: Annotated[Path | None, Option(help="The run's folder. A run that is there is taken up.")] = None,
    processes: Annotated[int, Option(min=1, help="How many to run on this machine, one a GPU.")] = 1,
) -> None:
    """Train, evaluate, select and label, round after round. Run the same command again to resume."""
    options = shared.overrides(locals())
    experiment = Experiment(None, detector, strategy, work_dir=work_dir, config=config, options=options, seed=seed)
    console.print(rounds_table(experiment.run(processes, Bars())))
    console.print(f"Results, with every pick and its scores: {experiment.folder / 'results.json'}", soft_wrap=True)
