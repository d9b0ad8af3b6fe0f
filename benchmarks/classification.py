"""Every strategy against random on one classification set, in the frozen mode, as a Markdown table.

Runs resume, so the command can be repeated; `--part 0/2` and `--part 1/2` share the runs between two processes, and a
last call without `--part` prints the table.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from mmengine.config import Config
from scipy.stats import spearmanr

from ppal import datasets, strategies
from ppal.learners import Request, tasks
from ppal.learners.ranks import Ranks
from ppal.loop import experiment
from ppal.loop.settings import Settings
from ppal.progress import Progress
from ppal.strategies.disagreement import output_discrepancy

WARM, SEMI = {"al.warm_start": True}, {"al.addons.semi-supervised": {}}
RANDOM = {"al.strategy": "random"}

# name: (options, the run that it is compared with). A strategy that changes training meets random with that training.
RUNS = {name: ({"al.strategy": name}, "random") for name in strategies.names()} | {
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


def folder_of(args: argparse.Namespace, name: str, seed: int) -> Path:
    return args.out / name.replace(", ", "_").replace(" ", "-") / f"seed-{seed}"


def run(args: argparse.Namespace, name: str, seed: int) -> list[dict]:
    results = folder_of(args, name, seed) / "results.json"
    if results.exists() and len(rounds := json.loads(results.read_text())["rounds"]) > args.rounds:
        return rounds
    al = {"data": str(args.data), "initial": args.step, "budget": args.step, "rounds": args.rounds, "seed": seed}
    al |= {"subset": 10_000, "embedding_cache": str(args.out / "embeddings")}
    options = {f"al.{key}": value for key, value in al.items()} | {"model.frozen": True} | RUNS[name][0]
    return experiment.run(options=options, work_dir=results.parent).results["rounds"]


def correlation(args: argparse.Namespace, name: str, seed: int, val: datasets.Dataset) -> float:
    """Spearman's ρ between the last round's score and its true loss, on the evaluation images."""
    folder = folder_of(args, name, seed)
    config = Config.fromfile(folder / "config.py")
    settings = Settings.parse("al", config.al | {"addons": {name: {}} if name == "learning-loss" else {}})
    learner = tasks.create_learner(config, {}, settings, val.take(np.arange(8)), Ranks(), Progress())
    learner.prepare([val.images], folder)
    tables = []
    for number in (args.rounds, args.rounds - 1):
        learner.load(folder / f"round-{number}/model.pth")
        tables.append(next(learner.predict([val.images], {"all": Request({"probs", "predicted_loss"})}))["all"])
    now, before = tables
    score = now["predicted_loss"] if name == "learning-loss" else output_discrepancy(now["probs"], before["probs"])
    return spearmanr(score, -np.log(now["probs"][np.arange(len(val)), val.labels].clip(1e-30))).statistic


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    parser.add_argument("--step", type=int, default=100, help="the initial set and each query")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--part", default="0/1")
    args = parser.parse_args()
    part, parts = map(int, args.part.split("/"))
    jobs = [(name, seed) for seed in args.seeds for name in RUNS]
    rounds = {job: run(args, *job) for job in jobs[part::parts]}
    if parts > 1:
        return

    data = datasets.load(args.data)
    truth = dict(zip(data.train.images.names, data.train.labels, strict=True))

    def top_share(name: str) -> float:
        """The mean share of a query that its most frequent true class takes."""
        queries = [one["picked"] for seed in args.seeds for one in rounds[name, seed][:-1]]
        return np.mean([np.bincount([truth[image] for image in query]).max() / len(query) for query in queries])

    def curves(name: str) -> np.ndarray:
        return 100 * np.array([[one["metrics"]["accuracy"] for one in rounds[name, seed]] for seed in args.seeds])

    print("| run | against | last accuracy | mean gain | top class |\n|---|---|---|---|---|")
    for name, (_, baseline) in RUNS.items():
        gains = (curves(name) - curves(baseline))[:, 1:].mean(1)
        gain = f"{gains.mean():+.1f} ± {gains.std(ddof=1):.1f}"
        print(f"| {name} | {baseline} | {curves(name)[:, -1].mean():.1f} | {gain} | {top_share(name):.0%} |")
    for name in ("learning-loss", "cod"):
        print(
            f"{name}: ρ with the true loss", *(f"{correlation(args, name, seed, data.val):.2f}" for seed in args.seeds)
        )


if __name__ == "__main__":
    main()
