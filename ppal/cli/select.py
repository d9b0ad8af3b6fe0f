"""`ppal select`, and the options that `ppal project` shares with it."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ppal.cli.run import al_options
from ppal.defaults import MIN_SCORE
lazy from ppal.cli.console import Bars, console
lazy from ppal.labeling import Batch
lazy from ppal.learners.engine.configs import parse_options
lazy from ppal.learners.ranks import launch
lazy from ppal.project.selection import Order, select_batch

Images = Annotated[Path, Option(metavar="DIR", help="The raw images, at any depth.")]
Budget = Annotated[str, Option(help="The size of the batch: 100, 2% or 500boxes.")]
Detector = Annotated[str | None, Option(metavar="CONFIG", help="An MMDetection config, or a name such as atss.")]
Checkpoint = Annotated[Path | None, Option(metavar="FILE", help="The trained model.")]
Labelled = Annotated[Path | None, Option(metavar="PATH", help="Data that is labelled already, in any format.")]
Classes = Annotated[str | None, Option(metavar="a,b|FILE.txt", help="The class names, where nothing else has them.")]
Strategy = Annotated[str | None, Option(help="See `ppal strategies`. Default: auto.")]
MinScore = Annotated[float, Option(min=0, max=1, help="The least score of a pre-annotation.")]
Processes = Annotated[int | None, Option(min=1, help="How many to run. Default: one for each GPU.")]
CfgOptions = Annotated[list[str] | None, Option(metavar="KEY=VALUE ...", help="Override the config.")]


def options_from(cfg_options: list[str] | None, **settings: Any) -> dict[str, Any]:
    return parse_options(cfg_options or []) | al_options(**settings)


def select(
    images: Images,
    budget: Budget,
    out: Annotated[Path, Option(metavar="DIR", help="Where the batch goes. Work that is there is taken up.")],
    detector: Detector = None,
    checkpoint: Checkpoint = None,
    predictions: Annotated[
        Path | None, Option(metavar="FILE|DIR", help="In place of a detector: COCO results JSON, or ppal's shards.")
    ] = None,
    index: Annotated[Path | None, Option(metavar="FILE", help="A COCO file that explains the results' ids.")] = None,
    labelled: Labelled = None,
    classes: Classes = None,
    strategy: Strategy = None,
    seed: int | None = None,
    min_score: MinScore = MIN_SCORE,
    processes: Processes = None,
    cfg_options: CfgOptions = None,
) -> None:
    """Pick a batch from raw images, with a trained detector or its saved predictions."""
    options = options_from(cfg_options, strategy=strategy, seed=seed)
    order = Order(images, budget, out, detector, checkpoint, predictions, index, labelled, classes, min_score, options)
    show_batch(launch(partial(select_batch, order), 1 if predictions else processes, Bars()), out)


def show_batch(batch: Batch, folder: Path) -> None:
    files = {
        "picks.csv": "each pick, with the scores that explain it",
        "contact-sheet.jpg": "the picks at a glance",
        "label-studio/": "tasks and a labelling config for Label Studio",
        "cvat-*.zip": "a task for CVAT",
    }
    summary = f"{len(batch.images):,} images with {len(batch.suggestions.labels):,} pre-annotations are in {folder}"
    console.print(summary, *(f"  {name:<18} {what}" for name, what in files.items()), sep="\n", soft_wrap=True)
