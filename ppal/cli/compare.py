"""`ppal compare`."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ppal.cli import options as shared
from ppal.errors import PpalError, some
lazy from ppal.cli.console import Bars, console, print_comparison
lazy from ppal.loop import comparison


def compare(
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
    strategies: Annotated[str, Option(metavar="A,B,C", help="See `ppal strategies`. random is added.")] = "auto",
    seeds: Annotated[str, Option(metavar="3|101-105|1,4,9", help="How many, from 0; or which.")] = "3",
    jobs: Annotated[int | None, Option(help="Runs at once, over all GPUs. Default: one a GPU.")] = None,
    metric: Annotated[str | None, Option(help="What to compare, such as AP50. Default: the main metric.")] = None,
    work_dir: Annotated[Path | None, Option(help="The comparison's folder. One that is there is taken up.")] = None,
) -> None:
    """Run strategies against random over several seeds. Run it again to resume, or to add seeds or strategies."""
    options = shared.overrides(locals())
    names = [name for part in strategies.split(",") if (name := re.sub(r"\s*\+\s*", "+", part.strip()))]
    if not names:
        raise PpalError("--strategies names no strategy; `ppal strategies` lists them")
    folder = work_dir or _folder(config, detector, options)
    wanted = comparison.Comparison(folder, names, comparison.parse_seeds(seeds), config, detector, options, metric)
    (summary,) = comparison.compare(wanted, jobs=jobs, progress=Bars())
    print_comparison(summary)
    console.print(f"For curves and picks: ppal report {wanted.folder}", soft_wrap=True)
    asked = (run for run in summary["runs"] if run["strategy"] in wanted.labels and run["seed"] in wanted.seeds)
    if failed := [run for run in asked if run["state"] == "failed"]:
        which = some(f"{run['strategy']} with seed {run['seed']}" for run in failed)
        raise PpalError(f"not finished: {which}. The same command tries again. First error: {failed[0]['error']}")


def _folder(config: str | None, detector: str | None, given: dict[str, Any]) -> Path:
    files = config, detector, given.get("model.backbone")
    parts = [Path(str(given["al.data"])).resolve().stem] if "al.data" in given else []
    parts += [Path(str(name)).stem for name in files if name] + ["frozen"] * bool(given.get("model.frozen"))
    parts += [str(given[key]).rpartition("/")[2] for key in ("al.initial", "al.budget") if key in given]
    return Path("work_dirs", re.sub(r"[^\w.+-]", "", "_".join([*parts, "comparison"]).replace("%", "pct")))
