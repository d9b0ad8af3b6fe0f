"""How many labels each strategy saves against random, on two detection sets and one for classification.

All runs share one pool of workers. Stop the command at any time and repeat it to go on. The tables and the figure use
the seeds that every strategy has finished, and need only the runs' results.json files.

DATA holds construction-safety, road-signs and cifar10-subset. Training must be long enough that random's curve still
climbs at the last round, or "images needed" flatters every strategy: on road-signs, 400 steps are too few. `auto` was
developed on other seeds than these. On two CPU cores, a seed of a detection set takes up to an hour.

labels_saved.json has the curves of docs/figures.md; `--summary-only --also benchmarks/labels_saved.json` prints their
tables. To add seeds, train them with `--seeds` and `--no-ceiling`, and summarise all with `--also` and `--save`.
"""

import argparse
import json
import shutil
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from matplotlib.figure import Figure

from ppal.cli.console import Bars
from ppal.errors import PpalError
from ppal.learners.engine.configs import parse_options
from ppal.loop.comparison import Comparison, compare, parse_seeds
from ppal.loop.comparison.layout import BASELINE, CACHE_FOLDER
from ppal.loop.comparison.summary import read_results, summarise
from ppal.report import figures, tables

OURS = "auto"
CEILING_SEED = 101


@dataclass(frozen=True)
class Set:
    peers: tuple[str, ...]
    options: dict
    detector: str | None = None
    ceiling: dict = field(default_factory=dict)  # the training on all labels, where it differs


def detection(steps: int, ceiling_steps: int, options: dict) -> Set:
    """Every round trains for `steps`, which must be enough that more images still raise random's score."""
    protocol = {"al.initial": 40, "al.budget": 40, "al.rounds": 3, "train_cfg.max_epochs": steps // 40}
    longer = {"train_cfg.max_epochs": ceiling_steps // 250, "al.min_epoch_steps": 250}
    return Set(("entropy", "coreset", "ppal", "pal"), protocol | options, "atss", longer)


SETS = {
    "construction-safety": detection(400, 1500, {}),
    # Its own splits lack classes, and signs have a side.
    "road-signs": detection(800, 3000, {"al.holdout": 0.2, "al.flip": False}),
    "cifar10-subset": Set(
        ("margin", "badge", "herding"), {"model.frozen": True, "al.initial": 100, "al.budget": 100, "al.rounds": 4}
    ),
}
STRATEGIES = list(dict.fromkeys([BASELINE, OURS, *(peer for one in SETS.values() for peer in one.peers)]))


def data_of(args: argparse.Namespace, name: str) -> Path:
    """The set's folder. One that comes as NAME.tar.gz is unpacked into the work folder."""
    archive, unpacked = args.data / f"{name}.tar.gz", args.work_dir / "data" / name
    if args.summary_only or (args.data / name).is_dir() or not archive.is_file():
        return args.data / name
    if not unpacked.is_dir():
        unpacked.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=unpacked.parent) as scratch:
            shutil.unpack_archive(archive, scratch, filter="data")
            Path(scratch, name).rename(unpacked)
    return unpacked


def plan(args: argparse.Namespace, name: str) -> tuple[Comparison, Comparison]:
    """A set's comparison, and its one run on all labels."""
    one, overrides = SETS[name], parse_options(args.cfg_options)
    own = [*one.peers, OURS]
    asked = args.strategies.split(",") if args.strategies else own
    labels = [label for label in asked if label in own or label not in STRATEGIES]
    options = one.options | {"al.data": data_of(args, name), "al.embedding_cache": args.work_dir / CACHE_FOLDER}
    whole = options | one.ceiling | overrides | {"al.initial": "100%", "al.rounds": 0}
    return (
        Comparison(args.work_dir / name, labels, parse_seeds(args.seeds), None, one.detector, options | overrides),
        Comparison(args.work_dir / f"{name}-all-labels", [], [CEILING_SEED], None, one.detector, whole),
    )


def whole_seeds(comparison: Comparison, also: dict) -> dict:
    runs, rounds = {}, comparison.options["al.rounds"] + 1
    for seed in comparison.seeds:
        own = {(label, seed): read_results(comparison.folder, label, seed) for label in comparison.labels}
        saved = {key: also.get(run_name(comparison, *key), {"rounds": []}) for key in own}
        for found in (saved, own):
            if all(len(results["rounds"]) >= rounds for results in found.values()):
                runs |= {key: results | {"rounds": results["rounds"][:rounds]} for key, results in found.items()}
    return runs


def run_name(comparison: Comparison, label: str, seed: int) -> str:
    return f"{comparison.folder.name}/{label}/seed-{seed}"


def save_curves(runs: dict[str, dict], path: Path) -> None:
    """A line for each run, without its picks. The runs of one seed start alike, which an empty `initial` stands for."""
    lines = []
    for name, results in sorted(runs.items()):
        rounds = [
            {"images": one["images"], "boxes": one["boxes"]}
            | {"metrics": {key: round(value, 5) for key, value in list(one["metrics"].items())[:2]}}
            for one in results["rounds"]
        ]
        lines.append(f"{json.dumps(name)}: {json.dumps({'initial': [], 'rounds': rounds})}")
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def aims(summary: dict, peers: list[str]) -> tables.Sheet:
    """Whether `auto` meets each goal and each floor."""
    ours, rows = summary["strategies"][OURS], [[f"aim of `{OURS}`", "measured", "verdict"]]

    def add(aim: str, measured: str, met: bool, within_noise: bool = False) -> None:
        rows.append([aim, measured, "met" if met else "not met" + ", within noise" * within_noise])

    share = ours["needed"]["images"]["share"]
    reached = "not reached" if share is None else f"{share:.1%} of random's"
    add("goal: random's last score with half the images", reached, share is not None and share <= 0.5)
    gain = tables.interval(ours["gain"], "+.3f")
    if peers:
        best, label = max((summary["strategies"][peer]["gain"]["mean"], peer) for peer in peers)
        twice = ours["gain"]["mean"] > 0 and ours["gain"]["mean"] >= 2 * best
        add("goal: twice the best peer's gain", f"{gain}, and `{label}` {best:+.3f}", twice)
    if (boxes := ours.get("gain_at_equal_boxes")) and boxes["mean"] is not None:
        measured, noise = tables.interval(boxes, "+.3f"), boxes["verdict"] == "unclear"
        add("goal: no worse than random at equal boxes", measured, boxes["mean"] >= 0, noise)
    add("floor: beats random, with an interval clear of zero", gain, ours["gain"]["verdict"] == "better")
    if peers:
        pairs = [tables.pair(summary, OURS, peer) for peer in peers]
        closest = min(pairs, key=lambda pair: pair["mean"])
        measured = f"{tables.interval(closest, '+.3f')} against `{closest['second']}`"
        add("floor: trails no peer", measured, closest["mean"] >= 0, all(one["verdict"] != "worse" for one in pairs))
    return rows


def print_set(name: str, summary: dict, ceiling: float | None) -> None:
    strategies, baseline = summary["strategies"], summary["strategies"][BASELINE]
    print(f"\n### {name}\n\nSeeds {', '.join(map(str, baseline['seeds']))}.", end=" ")
    print(f"{summary['metric']} with all labels: {'not measured yet' if ceiling is None else f'{ceiling:.3f}'}.\n")
    print(tables.markdown(tables.comparison_sheet(summary)), end="\n\n")
    curves = [["strategy", *(f"{images:,.0f} images" for images in baseline["images"])]]
    curves += [[label, *(tables.number(point["mean"]) for point in one["score"])] for label, one in strategies.items()]
    if "boxes" in summary["costs"]:
        for row, cell in zip(
            curves, ["last boxes", *(f"{one['boxes'][-1]:,.0f}" for one in strategies.values())], strict=True
        ):
            row.append(cell)
    print(tables.markdown(curves), end="\n\n")
    print(*(f"- {line}" for line in tables.verdicts(summary)), sep="\n", end="\n\n")
    if OURS in strategies:
        print(tables.markdown(aims(summary, [peer for peer in SETS[name].peers if peer in strategies])))


@figures.styled()
def draw(measured: dict[str, tuple[dict, float | None]]) -> Figure:
    """A column for each set: by images above, and by boxes below."""
    rows = max(len(summary["costs"]) for summary, _ in measured.values())
    figure = Figure(figsize=(max(4, 3.2 * len(measured)), 2.6 * rows))
    labels = [*STRATEGIES, *(label for summary, _ in measured.values() for label in summary["strategies"])]
    styles = figures.line_styles(list(dict.fromkeys(labels)), BASELINE)
    styles[OURS] |= {"linewidth": 2.2, "zorder": 3}
    for column, (name, (summary, ceiling)) in enumerate(measured.items()):
        for row, cost in enumerate(summary["costs"]):
            axes = figure.add_subplot(rows, len(measured), row * len(measured) + column + 1)
            figures.draw_strategies(axes, summary, cost, styles)
            if ceiling is not None:
                axes.axhline(ceiling, color="black", linestyle=":", linewidth=1, label="all labels")
            seeds = len(summary["strategies"][BASELINE]["seeds"])
            axes.set(ylabel=summary["metric"], title=f"{name}, {seeds} seed{'s' * (seeds > 1)}" * (row == 0))
    figures.add_legend(figure)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", default=Path("data"), help=f"the folder of {', '.join(SETS)}")
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs/labels-saved"))
    parser.add_argument("--jobs", type=int, help="runs at once; by default one a GPU")
    parser.add_argument("--sets", default=",".join(SETS), metavar="A,B")
    parser.add_argument("--strategies", metavar="A,B", help="only these; one that no set lists runs on every set")
    parser.add_argument("--seeds", default="101-105")
    parser.add_argument("--metric", help="for detection; by default AP")
    parser.add_argument("--cfg-options", nargs="+", default=[], metavar="KEY=VALUE")
    parser.add_argument("--no-ceiling", action="store_true", help="skip the training on all labels")
    parser.add_argument("--summary-only", action="store_true", help="train nothing, and read no data")
    parser.add_argument("--figure", type=Path, help="by default labels-saved.png in the work folder")
    parser.add_argument("--save", type=Path, metavar="FILE", help="write the curves of the whole seeds")
    parser.add_argument("--also", type=Path, metavar="FILE", help="saved curves, for seeds that the folder lacks")
    args = parser.parse_args()
    if unknown := set(args.sets.split(",")) - set(SETS):
        parser.error(f"unknown sets: {', '.join(unknown)}; choose from {', '.join(SETS)}")
    plans = {name: plan(args, name) for name in args.sets.split(",")}
    failed = []
    if not args.summary_only:
        ceilings = [] if args.no_ceiling else [ceiling for _, ceiling in plans.values()]  # the longest runs start first
        summaries = compare(*ceilings, *(one for one, _ in plans.values()), jobs=args.jobs, progress=Bars())
        failed = [run for summary in summaries for run in summary["runs"] if run["state"] == "failed"]

    measured, curves, also = {}, {}, json.loads(args.also.read_bytes()) if args.also else {}
    for name, (comparison, ceiling) in plans.items():
        runs, whole = whole_seeds(comparison, also), whole_seeds(ceiling, also)
        curves |= {
            run_name(of, *key): one for of, some in ((comparison, runs), (ceiling, whole)) for key, one in some.items()
        }
        if not runs:
            print(f"\n### {name}\n\nNo seed has been finished by all of {', '.join(comparison.labels)}.")
            continue
        summary = summarise(runs, args.metric if SETS[name].detector else None)
        best = [results["rounds"][0]["metrics"][summary["metric"]] for results in whole.values()]
        measured[name] = summary, next(iter(best), None)
        print_set(name, *measured[name])
    if args.save:
        save_curves(curves, args.save)
    if measured:
        path = args.figure or args.work_dir / "labels-saved.png"
        figures.save(draw(measured), path, dpi=150)
        print(f"\n{tables.comparison_key(summary)}\n\nFigure: {path}")
    if failed:
        raise PpalError(f"{len(failed)} runs failed; the first: {failed[0]['error']}")


if __name__ == "__main__":
    try:
        main()
    except PpalError as error:
        sys.exit(f"error: {error}")
