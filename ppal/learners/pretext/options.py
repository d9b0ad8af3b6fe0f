"""`al.initial_options` for each pretext. `docs/first-batches.md` describes each."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field, PositiveInt

from ppal.errors import PpalError
from ppal.sections import Section

_MAX_BYTES = 4 * 2**30


class Options(Section):
    steps: Annotated[int, Field(ge=1, le=10**6)] = 1000
    batch_size: Annotated[int, Field(ge=2, le=8192)] = 128
    lr: Annotated[float, Field(gt=0, le=0.1)] = 3e-3
    size: Annotated[int, Field(ge=16, le=256, multiple_of=16)] = 32
    sample: Annotated[int, Field(ge=2)] = 20_000
    width: Annotated[int, Field(ge=1, le=256)] = 32


class ResNetOptions(Options):
    stem_stride: Annotated[int, Field(ge=1, le=4)] = 2


class ClusterOptions(ResNetOptions):
    clusters: PositiveInt | None = None  # None: the number of classes, and at least 2


class ScanOptions(ClusterOptions):
    head_steps: Annotated[int, Field(ge=1, le=10**6)] = 500


class DeepClusterOptions(ClusterOptions):
    alternations: PositiveInt = 8


OPTIONS: dict[str, type[Options]] = {
    "simclr": ResNetOptions,
    "vae": Options,
    "rotation": ResNetOptions,
    "inpainting": Options,
    "kmeans": ClusterOptions,
    "scan": ScanOptions,
    "deepcluster": DeepClusterOptions,
}


def parse_options(name: str, values: Mapping[str, Any]) -> Options:
    options = OPTIONS[name].parse("al.initial_options", values)
    if options.sample > (most := _MAX_BYTES // (3 * options.size**2)):
        raise PpalError(
            f"al.initial_options.sample={options.sample} is past the limit of 4 GiB of pixels; "
            f"at size={options.size}, it may be at most {most}"
        )
    return options
