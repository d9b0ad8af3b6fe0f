"""Every initial pool against random, at the first round and the last, as a Markdown table.

The learner is a head on frozen embeddings, and all later queries are random. It is one comparison, so the command
resumes. With --table-only, it reads only OUT/POOL/seed-N/results.json.
"""

from pathlib import Path

import numpy as np
from frozen import parser_for, protocol

from ppal.cli.console import Bars
from ppal.learners.engine.configs import parse_options
from ppal.learners.pretext.options import OPTIONS
from ppal.loop.comparison import Comparison, compare
from ppal.loop.comparison.statistics import judge
from ppal.loop.comparison.summary import read_results
from ppal.loop.first_batch import NAMES
from ppal.report import tables

# The longest start first. Those that wait for another's result are last: two for SimCLR, one for the embeddings.
ORDER = "simclr", "deepcluster", "rotation", "typiclust", "vae", "inpainting", "herding", "kmeans", "scan"


def table(out: Path, seeds: list[int], rounds: int) -> str:
    """Means over the seeds that a pool has finished. Differences are paired by seed."""
    runs = {name: {seed: read_results(out, name, seed)["rounds"] for seed in seeds} for name in NAMES}
    ends = {
        name: {
            seed: [run[at]["metrics"]["accuracy"] for at in (0, rounds)] for seed, run in own.items() if run[rounds:]
        }
        for name, own in runs.items()
    }

    def cells(name: str, end: int) -> list[str]:
        own, base = ends[name], ends["random"]
        gain = judge([100 * (own[seed][end] - base[seed][end]) for seed in own if seed in base])
        spread = "" if gain["deviation"] is None else f" ± {gain['deviation']:.1f}"
        against = f"{gain['mean']:+.1f}{spread}" if name != "random" and gain["seeds"] else ""
        return [f"{100 * np.mean([pair[end] for pair in own.values()]):.1f}", against]

    sheet = [["initial pool", "seeds", "first round", "against random", "last round", "against random"]]
    sheet += [[f"`{name}`", str(len(ends[name])), *cells(name, 0), *cells(name, 1)] for name in NAMES if ends[name]]
    return tables.markdown(sheet)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--only", nargs="+", choices=ORDER, default=ORDER, metavar="POOL", help="these pools alone")
    parser.add_argument("--pretext", nargs="+", default=[], metavar="KEY=VALUE", help="such as steps=500")
    parser.add_argument("--cfg-options", nargs="+", default=[], metavar="KEY=VALUE", help="for every run")
    parser.add_argument("--table-only", action="store_true", help="run nothing")
    args = parser.parse_args()
    if not args.table_only:
        pretext = {f"al.initial_options.{key}": value for key, value in parse_options(args.pretext).items()}
        arms = {
            name: {"al.strategy": "random", "al.initial_strategy": name} | (pretext if name in OPTIONS else {})
            for name in ORDER
            if name in args.only
        }
        comparison = Comparison(args.out, arms, args.seeds, options=protocol(args) | parse_options(args.cfg_options))
        (summary,) = compare(comparison, jobs=args.jobs, progress=Bars())
        print(*tables.missing_runs(summary), sep="\n")
    print(table(args.out, args.seeds, args.rounds))


if __name__ == "__main__":
    main()
