"""EOAL against random, entropy and each of its own two entropies, with 20% and 40% of the classes known."""

import argparse
from pathlib import Path

import numpy as np

from ppal.cli.console import Bars
from ppal.loop.comparison import Comparison, compare, parse_seeds
from ppal.loop.comparison.summary import read_results
from ppal.report import tables

ARMS = {name: {"al.strategy": name} for name in ("random", "entropy", "eoal")} | {
    f"eoal, {one} alone": {"al.strategy": "eoal", "al.strategy_options.eoal.entropies": one}
    for one in ("closed", "distance")
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", default="101-103")
    parser.add_argument("--jobs", type=int, help="runs at once")
    args = parser.parse_args()
    options = {"al.data": args.data, "al.initial": 100, "al.budget": 150, "al.rounds": 5, "model.frozen": True}
    options |= {"al.embedding_cache": args.out / "embeddings"}
    seeds, shares = parse_seeds(args.seeds), ("20%", "40%")
    plans = [Comparison(args.out / share[:-1], ARMS, seeds, options=options | {"al.known": share}) for share in shares]
    for summary in compare(*plans, jobs=args.jobs, progress=Bars()):
        if missing := tables.missing_runs(summary):
            raise SystemExit("\n".join(missing))

    sheet = [["known", "strategy", "query precision", "last recall", "last accuracy", "mean accuracy"]]
    for share, plan in zip(shares, plans, strict=True):
        for name in ARMS:
            runs = [read_results(plan.folder, name, seed)["rounds"] for seed in seeds]
            precision = [np.mean([one["query_precision"] for one in rounds[:-1]]) for rounds in runs]
            accuracy = np.array([[one["metrics"]["accuracy"] for one in rounds[1:]] for rounds in runs])
            columns = precision, [rounds[-2]["query_recall"] for rounds in runs], accuracy[:, -1], accuracy.mean(1)
            sheet.append([share, name, *(f"{100 * np.mean(v):.1f} ± {100 * np.std(v, ddof=1):.1f}" for v in columns)])
    print(tables.markdown(sheet))


if __name__ == "__main__":
    main()
