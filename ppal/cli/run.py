"""`ppal run`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def run(
    config: Annotated[str | None, Argument(help="An MMEngine config. Without one, a quick CPU recipe is used.")] = None,
    data: Annotated[str | None, Option(metavar="PATH", help="COCO, VOC, YOLO, class folders or a CSV.")] = None,
    val_data: Annotated[
        str | None, Option(metavar="PATH", help="Default: the data's own split, or a hold-out.")
    ] = None,
    detector: Annotated[
        str | None, Option(help="faster-rcnn, retinanet, ssd, fcos, atss (default), ddod, or an MMDetection config.")
    ] = None,
    model: Annotated[str | None, Option(help="For classification: a timm model. Default: resnet18.a1_in1k.")] = None,
    frozen: Annotated[bool, Option("--frozen", help="For classification: train a head on cached embeddings.")] = False,
    semi_supervised: Annotated[
        bool, Option("--semi-supervised", help="For classification: learn from the pool too.")
    ] = False,
    strategy: Annotated[str | None, Option(help="See `ppal strategies`. Default: ppal.")] = None,
    initial: Annotated[str | None, Option(help="First labels: 100, 10% (default), 500boxes, or a COCO JSON.")] = None,
    budget: Annotated[str | None, Option(help="Labels a query: 100, 5% (default) or 500boxes.")] = None,
    rounds: Annotated[int | None, Option(help="Queries to make. Default: 3.")] = None,
    seed: Annotated[int | None, Option(help="Default: 0.")] = None,
    work_dir: Annotated[Path | None, Option(help="The run's folder. A run that is there is taken up.")] = None,
    flip: Annotated[bool | None, Option("--flip/--no-flip", help="Mirror images in training.")] = None,
    warm_start: Annotated[bool | None, Option("--warm-start/--restart", help="Train on from the last round.")] = None,
    checkpoint: Annotated[str | None, Option(metavar="FILE", help="Use this model as the first round's.")] = None,
    target: Annotated[float | None, Option(help="Stop once the main metric reaches this fraction.")] = None,
    cfg_options: Annotated[list[str] | None, Option(metavar="KEY=VALUE ...", help="Override the config.")] = None,
) -> None:
    """Train, evaluate, select and label, round after round. Run the same command again to resume."""
    from ppal.cli.console import Bars, console
    from ppal.learners.engine.configs import parse_options
    from ppal.loop import experiment
    from ppal.report.tables import rounds_table

    flags = {"data": data, "val_data": val_data, "strategy": strategy, "initial": initial, "budget": budget}
    more = {"rounds": rounds, "seed": seed, "flip": flip, "warm_start": warm_start, "checkpoint": checkpoint}
    given = {f"al.{name}": value for name, value in {**flags, **more, "target": target}.items() if value is not None}
    given |= {"model.backbone": model} if model else {}
    given |= {"model.frozen": True} if frozen else {}
    options: dict[str, object] = {"al.addons.semi-supervised": {}} if semi_supervised else {}
    options |= parse_options(cfg_options or []) | given
    outcome = experiment.run(config, detector, options, work_dir, Bars())
    console.print(rounds_table(outcome.results))
    console.print(f"Results, with every pick and its scores: {outcome.folder / 'results.json'}", soft_wrap=True)


def spread_options(arguments: Sequence[str]) -> list[str]:
    """Rewrite MMDetection's `--cfg-options a=1 b=2` as one flag a pair, which is what Typer can parse."""
    spread: list[str] = []
    for argument in arguments:
        if spread[-2:-1] == ["--cfg-options"] and "=" in argument and not argument.startswith("-"):
            spread.append("--cfg-options")
        spread.append(argument)
    return spread
