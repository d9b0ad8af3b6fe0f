"""`ppal run`, and the options that `ppal compare` shares with it."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Argument, Option

lazy from ppal.cli.console import Bars, console
lazy from ppal.learners.engine.configs import parse_options
lazy from ppal.loop import experiment
lazy from ppal.report.tables import rounds_table


class Setup(NamedTuple):
    """The first arguments of `ppal.loop.experiment.run`."""

    config: str | None
    detector: str | None
    options: dict[str, Any]


def _setup(
    config: Annotated[str | None, Argument(help="An MMEngine config. Without one, a quick CPU recipe is used.")] = None,
    data: Annotated[str | None, Option(metavar="PATH", help="COCO, VOC, YOLO, class folders, a CSV or masks.")] = None,
    val_data: Annotated[
        str | None, Option(metavar="PATH", help="Default: the data's own split, or a hold-out.")
    ] = None,
    detector: Annotated[
        str | None, Option(help="faster-rcnn, retinanet, ssd, fcos, atss (default), ddod, or an MMDetection config.")
    ] = None,
    model: Annotated[
        str | None, Option(help="A timm model for classification (default: resnet18.a1_in1k), or a segmentation model.")
    ] = None,
    frozen: Annotated[bool, Option("--frozen", help="For classification: train a head on cached embeddings.")] = False,
    semi_supervised: Annotated[
        bool, Option("--semi-supervised", help="For classification: learn from the pool too.")
    ] = False,
    initial: Annotated[str | None, Option(help="First labels: 100, 10% (default), 500boxes, or a COCO JSON.")] = None,
    initial_strategy: Annotated[
        str | None, Option(metavar="NAME", help="How the first images are chosen. Default: random.")
    ] = None,
    known: Annotated[
        str | None, Option(metavar="20%|cat,dog", help="Open set: the classes to learn. The others are 'unknown'.")
    ] = None,
    budget: Annotated[str | None, Option(help="Labels a query: 100, 5% (default) or 500boxes.")] = None,
    rounds: Annotated[int | None, Option(help="Queries to make. Default: 3.")] = None,
    flip: Annotated[bool | None, Option("--flip/--no-flip", help="Mirror images in training.")] = None,
    warm_start: Annotated[bool | None, Option("--warm-start/--restart", help="Train on from the last round.")] = None,
    checkpoint: Annotated[str | None, Option(metavar="FILE", help="Use this model as the first round's.")] = None,
    target: Annotated[float | None, Option(help="Stop once the main metric reaches this fraction.")] = None,
    cfg_options: Annotated[list[str] | None, Option(metavar="KEY=VALUE ...", help="Override the config.")] = None,
) -> Setup:
    options: dict[str, Any] = {"al.addons.semi-supervised": {}} if semi_supervised else {}
    options |= parse_options(cfg_options or [])
    options |= al_options(data=data, val_data=val_data, known=known, initial=initial, initial_strategy=initial_strategy)
    options |= al_options(budget=budget, rounds=rounds, target=target)
    options |= al_options(flip=flip, warm_start=warm_start, checkpoint=checkpoint)
    options |= {"model.backbone": model} if model else {}
    options |= {"model.frozen": True} if frozen else {}
    return Setup(config, detector, options)


def al_options(**flags: Any) -> dict[str, Any]:
    return {f"al.{name}": value for name, value in flags.items() if value is not None}


def with_setup(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the options of `_setup` in place of the command's first parameter, which gets what they make."""
    shared = inspect.signature(_setup).parameters
    parameters = [*list(inspect.signature(command).parameters.values())[1:], *shared.values()]

    @wraps(command)
    def joined(**values: Any) -> None:
        command(_setup(**{name: values.pop(name) for name in shared}), **values)

    joined.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    joined.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return joined


@with_setup
def run(
    setup: Setup,
    strategy: Annotated[str | None, Option(help="See `ppal strategies`. Default: auto.")] = None,
    seed: Annotated[int | None, Option(help="Default: 0.")] = None,
    work_dir: Annotated[Path | None, Option(help="The run's folder. A run that is there is taken up.")] = None,
) -> None:
    """Train, evaluate, select and label, round after round. Run the same command again to resume."""
    options = setup.options | al_options(strategy=strategy, seed=seed)
    outcome = experiment.run(setup.config, setup.detector, options, work_dir, Bars())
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
