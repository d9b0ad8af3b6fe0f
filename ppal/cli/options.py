"""The options that `ppal run` and `ppal compare` share."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from typer import Argument, Option

from ppal.api.options import as_options
lazy from ppal.learners.engine.configs import parse_options

Config = Annotated[str | None, Argument(help="An MMEngine config. Without one, a quick CPU recipe is used.")]
Data = Annotated[str | None, Option(metavar="PATH", help="COCO, VOC, YOLO, labelme, class folders and more.")]
ValData = Annotated[str | None, Option(metavar="PATH", help="Default: the data's own split, or a hold-out.")]
Detector = Annotated[
    str | None,
    Option(help="faster-rcnn, retinanet, ssd, fcos, atss (default), ddod, a registered model or a config file."),
]
Model = Annotated[
    str | None, Option(help="A timm model for classification (default: resnet18.a1_in1k), or a segmentation model.")
]
Frozen = Annotated[bool, Option("--frozen", help="For classification: train a head on cached embeddings.")]
SemiSupervised = Annotated[bool, Option("--semi-supervised", help="For classification: learn from the pool too.")]
Initial = Annotated[str | None, Option(help="First labels: 100, 10% (default), 500boxes, or a COCO JSON.")]
InitialStrategy = Annotated[
    str | None, Option(metavar="NAME", help="How the first images are chosen. Default: random.")
]
Known = Annotated[
    str | None, Option(metavar="20%|cat,dog", help="Open set: the classes to learn. The others are 'unknown'.")
]
Budget = Annotated[str | None, Option(help="Labels a query: 100, 5% (default) or 500boxes.")]
Rounds = Annotated[int | None, Option(help="Queries to make. Default: 3.")]
Flip = Annotated[bool | None, Option("--flip/--no-flip", help="Mirror images in training.")]
WarmStart = Annotated[bool | None, Option("--warm-start/--restart", help="Train on from the last round.")]
Checkpoint = Annotated[str | None, Option(metavar="FILE", help="Use this model as the first round's.")]
Target = Annotated[float | None, Option(help="Stop once the main metric reaches this fraction.")]
CfgOptions = Annotated[list[str] | None, Option(metavar="KEY=VALUE ...", help="Override the config.")]

_SETTINGS = "data val_data known initial initial_strategy budget rounds target flip warm_start checkpoint"


def overrides(flags: Mapping[str, Any]) -> dict[str, Any]:
    """What a command's flags change in the config, by dotted key."""
    options: dict[str, Any] = {"al.addons.semi-supervised": {}} if flags["semi_supervised"] else {}
    options |= parse_options(flags["cfg_options"] or [])
    options = as_options(options, **{name: flags[name] for name in _SETTINGS.split()})
    options |= {"model.backbone": flags["model"]} if flags["model"] else {}
    return options | ({"model.frozen": True} if flags["frozen"] else {})


def spread_options(arguments: Sequence[str]) -> list[str]:
    """Rewrite MMDetection's `--cfg-options a=1 b=2` as one flag a pair, which is what Typer can parse."""
    spread: list[str] = []
    for argument in arguments:
        if spread[-2:-1] == ["--cfg-options"] and "=" in argument and not argument.startswith("-"):
            spread.append("--cfg-options")
        spread.append(argument)
    return spread
