"""Every strategy against random on one classification set, in the frozen mode, as a Markdown table.

It is one comparison, so the command resumes, and `ppal report OUT` draws it.

A gain is the difference from random with the same seed and training, averaged over the queries. "Top class" is the
share of a query that its most frequent true class takes. `cod`, `tod`, `kl-disagreement`, `learning-loss` and `vaal` do
find hard images, but their scores move with the class, so one class takes a third to a half of a query. The chains with
`ccms` show that this explains their loss. They share the main table's seeds, and so are no ranking of chains.
"""

import argparse

import numpy as np
from frozen import parser_for, protocol
from mmengine.config import Config
from scipy.stats import spearmanr

from ppal import datasets, strategies
from ppal.cli.console import Bars
from ppal.learners import TASK_COLUMNS, Request, registry
from ppal.learners.addons import OPEN_SET
from ppal.learners.ranks import Ranks
from ppal.loop.comparison import Comparison, compare
from ppal.loop.comparison.layout import run_folder
from ppal.loop.comparison.summary import read_results, summarise
from ppal.loop.settings import Settings
from ppal.progress import Progress
from ppal.report import tables
from ppal.strategies.disagreement import output_discrepancy

WARM, SEMI = {"al.warm_start": True}, {"al.addons.semi-supervised": {}}
RANDOM = {"al.strategy": "random"}


def suits(name: str) -> bool:
    """Whether a strategy runs on plain classification data."""
    needs = [stage.needs for stage in strategies.create(name, task="classification").stages.values()]
    return all(need.columns <= TASK_COLUMNS["classification"] and not need.addons & OPEN_SET for need in needs)


# name: (options, the run that it is compared with). A strategy that changes training meets random with that training.
RUNS = {name: ({"al.strategy": name}, "random") for name in strategies.names() if suits(name)} | {
    "random, loss module": (RANDOM | {"al.addons.learning-loss": {}}, "random"),
    "learning-loss": ({"al.strategy": "learning-loss"}, "random, loss module"),
    "random, VAE": (RANDOM | {"al.addons.vaal": {}}, "random"),
    "vaal": ({"al.strategy": "vaal"}, "random, VAE"),
    "random, warm": (RANDOM | WARM, "random"),
    "cod": ({"al.strategy": "cod"}, "random, warm"),
    "random, semi-supervised": (RANDOM | SEMI, "random"),
    "random, warm, semi-supervised": (RANDOM | WARM | SEMI, "random, warm"),
    "cod, semi-supervised": ({"al.strategy": "cod"} | SEMI, "random, warm, semi-supervised"),
}
# The scorers that trail random, with a selector to spread their batches.
RUNS |= {
    f"{name}+ccms": ({"al.strategy": f"{name}+ccms", "al.strategy_options.expansion": 20}, RUNS[name][1])
    for name in ("cod", "kl-disagreement", "learning-loss", "tod", "vaal", "entropy", "dbal", "egl")
}
RUNS["random+coreset"] = {"al.strategy": "random+coreset"}, "random"  # few candidates hold few outliers


def correlation(args: argparse.Namespace, name: str, seed: int, val: datasets.Dataset) -> float:
    """Spearman's ρ between the last round's score and its true loss, on the evaluation images."""
    folder = run_folder(args.out, name, seed)
    config = Config.fromfile(folder / "config.py")
    settings = Settings.parse("al", config.al | {"addons": {name: {}} if name == "learning-loss" else {}})
    learner = registry.create_trainer(config, settings, val.take(np.arange(8)), Ranks(), Progress())
    learner.prepare([val.images], folder)
    seen = []
    for number in (args.rounds, args.rounds - 1):
        learner.load(folder / f"round-{number}/model.pth")
        seen.append(next(learner.predict([val.images], {"all": Request({"probs", "predicted_loss"})}))["all"])
    now, before = seen
    score = now["predicted_loss"] if name == "learning-loss" else output_discrepancy(now["probs"], before["probs"])
    return spearmanr(score, -np.log(now["probs"][np.arange(len(val)), val.labels].clip(1e-30))).statistic


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--only", nargs="+", choices=RUNS, default=RUNS, metavar="RUN", help="these runs alone")
    args = parser.parse_args()
    names = [name for name in RUNS if name in {"random", *args.only, *(RUNS[one][1] for one in args.only)}]
    options = protocol(args) | {"al.subset": 10_000}
    arms = {name: RUNS[name][0] for name in names}
    (whole,) = compare(Comparison(args.out, arms, args.seeds, options=options), jobs=args.jobs, progress=Bars())
    if missing := tables.missing_runs(whole):
        raise SystemExit("\n".join(missing))
    runs = {(name, seed): read_results(args.out, name, seed) for name in names for seed in args.seeds}
    summary = summarise(runs)

    data = datasets.load(args.data)
    truth = dict(zip(data.train.images.names, data.train.labels, strict=True))

    def top_share(name: str) -> float:
        """The mean share of a query that its most frequent true class takes."""
        queries = [one["picked"] for seed in args.seeds for one in runs[name, seed]["rounds"][:-1]]
        return np.mean([np.bincount([truth[image] for image in query]).max() / len(query) for query in queries])

    def gain(name: str) -> str:
        """In points, with its standard deviation over the seeds."""
        if name == RUNS[name][1] or RUNS[name][1] not in names:
            return ""
        pair = tables.pair(summary, name, RUNS[name][1])
        return f"{100 * pair['mean']:+.1f}" + (f" ± {100 * pair['deviation']:.1f}" if pair["seeds"] > 1 else "")

    sheet = [["run", "against", "last accuracy", "mean gain", "top class"]]
    for name, one in summary["strategies"].items():
        sheet.append(
            [name, RUNS[name][1], f"{100 * one['score'][-1]['mean']:.1f}", gain(name), f"{top_share(name):.0%}"]
        )
    print(tables.markdown(sheet))
    for name in sorted({"learning-loss", "cod"} & set(names)):
        print(
            f"{name}: ρ with the true loss", *(f"{correlation(args, name, seed, data.val):.2f}" for seed in args.seeds)
        )


if __name__ == "__main__":
    main()
