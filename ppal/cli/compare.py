"""`ppal compare`."""

import re
from pathlib import Path
from typing import Annotated

from typer import Option

from ppal.cli.run import Setup, with_setup
from ppal.errors import PpalError, some
lazy from ppal.cli.console import Bars, console, print_comparison
lazy from ppal.loop import comparison


@with_setup
def compare(
    setup: Setup,
    strategies: Annotated[str, Option(metavar="A,B,C", help="See `ppal strategies`. random is added.")] = "auto",
    seeds: Annotated[str, Option(metavar="3|101-105|1,4,9", help="How many, from 0; or which.")] = "3",
    jobs: Annotated[int | None, Option(help="Runs at once, over all GPUs. Default: one a GPU.")] = None,
    metric: Annotated[str | None, Option(help="What to compare, such as AP50. Default: the main metric.")] = None,
    work_dir: Annotated[Path | None, Option(help="The comparison's folder. One that is there is taken up.")] = None,
) -> None:
    """Run strategies against random over several seeds. Run it again to resume, or to add seeds or strategies."""
    names = [name for part in strategies.split(",") if (name := re.sub(r"\s*\+\s*", "+", part.strip()))]
    if not names:
        raise PpalError("--strategies names no strategy; `ppal strategies` lists them")
    wanted = comparison.Comparison(work_dir or _folder(setup), names, comparison.parse_seeds(seeds), *setup, metric)
    (summary,) = comparison.compare(wanted, jobs=jobs, progress=Bars())
    print_comparison(summary)
    console.print(f"For curves and picks: ppal report {wanted.folder}", soft_wrap=True)
    asked = (run for run in summary["runs"] if run["strategy"] in wanted.labels and run["seed"] in wanted.seeds)
    if failed := [run for run in asked if run["state"] == "failed"]:
        which = some(f"{run['strategy']} with seed {run['seed']}" for run in failed)
        raise PpalError(f"not finished: {which}. The same command tries again. First error: {failed[0]['error']}")


def _folder(setup: Setup) -> Path:
    given = setup.options
    files = setup.config, setup.detector, given.get("model.backbone")
    parts = [Path(str(given["al.data"])).resolve().stem] if "al.data" in given else []
    parts += [Path(str(name)).stem for name in files if name] + ["frozen"] * bool(given.get("model.frozen"))
    parts += [str(given[key]).rpartition("/")[2] for key in ("al.initial", "al.budget") if key in given]
    return Path("work_dirs", re.sub(r"[^\w.+-]", "", "_".join([*parts, "comparison"]).replace("%", "pct")))
