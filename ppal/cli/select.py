"""`ppal select`, and the options that `ppal project` shares with it."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ppal.api.options import as_options
from ppal.defaults import MIN_SCORE
lazy from ppal.api import selection
lazy from ppal.cli.console import Bars, console
lazy from ppal.labeling import Batch, read_manifest
lazy from ppal.learners.engine.configs import parse_options

Images = Annotated[Path, Option(metavar="DIR", help="The raw images, at any depth.")]
Budget = Annotated[str, Option(help="The size of the batch: 100, 2% or 500boxes.")]
Seed = Annotated[int | None, Option(help="The seed of training and of random picks. Default: 0.")]
Detector = Annotated[str | None, Option(metavar="CONFIG", help="An MMDetection config, or a name such as atss.")]
Checkpoint = Annotated[Path | None, Option(metavar="FILE", help="The trained model.")]
Labelled = Annotated[Path | None, Option(metavar="PATH", help="Data that is labelled already, in any format.")]
Classes = Annotated[str | None, Option(metavar="a,b|FILE.txt", help="The class names, where nothing else has them.")]
Strategy = Annotated[str | None, Option(help="See `ppal strategies`. Default: auto.")]
MinScore = Annotated[float, Option(min=0, max=1, help="The least score of a pre-annotation.")]
Processes = Annotated[int | None, Option(min=1, help="How many to run. Default: one for each GPU.")]
CfgOptions = Annotated[list[str] | None, Option(metavar="KEY=VALUE ...", help="Override the config.")]


def options_from(cfg_options: list[str] | None, **settings: Any) -> dict[str, Any]:
    return as_options(parse_options(cfg_options or []), **settings)


def select(
    images: Images,
    budget: Budget,
    out: Annotated[Path, Option(metavar="DIR", help="Where the batch goes. Work that is there is taken up.")],
    detector: Detector = None,
    checkpoint: Checkpoint = None,
    predictions: Annotated[
        Path | None, Option(metavar="FILE|DIR", help="In place of a detector: COCO results, YOLO files or shards.")
    ] = None,
    index: Annotated[Path | None, Option(metavar="FILE", help="A COCO file that explains the results' ids.")] = None,
    labelled: Labelled = None,
    classes: Classes = None,
    strategy: Strategy = None,
    seed: Seed = None,
    min_score: MinScore = MIN_SCORE,
    processes: Processes = None,
    cfg_options: CfgOptions = None,
) -> None:
    """Pick a batch from raw images, with a trained detector or its saved predictions."""
    model: dict[str, Any] = {"detector": detector, "checkpoint": checkpoint, "predictions": predictions, "index": index}
    more: dict[str, Any] = {"labelled": labelled, "classes": classes, "min_score": min_score, "processes": processes}
    options = options_from(cfg_options)
    selection.select(images, budget, strategy, seed, out=out, options=options, progress=Bars(), **model, **more)
    show_batch(read_manifest(out.expanduser(), images), out)


def show_batch(batch: Batch, folder: Path) -> None:
    files = {
        "picks.csv": "each pick, with the scores that explain it",
        "contact-sheet.jpg": "the picks at a glance",
        "label-studio/": "tasks and a labelling config for Label Studio",
        "cvat-*.zip": "a task for CVAT",
    }
    summary = f"{len(batch.images):,} images with {len(batch.suggestions.labels):,} pre-annotations are in {folder}"
    console.print(summary, *(f"  {name:<18} {what}" for name, what in files.items()), sep="\n", soft_wrap=True)
