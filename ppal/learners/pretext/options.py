"""`al.initial_options` for each pretext."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field, PositiveInt

from ppal.errors import PpalError
from ppal.sections import Section

_MAX_BYTES = 4 * 2**30


class Options(Section):
    """The pretexts follow the initial-pool study of Chandra et al. (PMLR 148, arXiv 2011.14696).

    - `simclr` (τ = 0.1) picks the highest mean contrastive loss between the image and four fixed views: flip, blur,
      colour jitter and grey. The negatives are a fixed bank of 2,048 images. The loss and the head are lightly's.
    - `vae` has four stride-2 convolutions and a 128-d code, and picks the highest squared error.
    - `rotation` picks the highest mean cross-entropy over the four quarter turns; that score is ppal's own.
    - `inpainting` picks the highest squared error in a middle square of half the side; that score is ppal's own.
    - `kmeans` clusters SimCLR's features, and draws equal quotas at random from the clusters.
    - `scan` draws alike, from a linear head on those features, trained on −ln(p(x)·p(neighbour)) − 5·H(mean p) over 20
      neighbours.
    - `deepcluster` draws alike, after k-means into ten times the clusters and training on their ids, in turn.

    The defaults suit a laptop's CPU. With a GPU, `width=64 stem_stride=1` is the full CIFAR ResNet-18, and many more
    steps pay. For photographs with small objects, raise `size`.

    Attributes:
        steps: of AdamW, with a warm-up and a cosine, whatever the size of the pool.
        batch_size: over all ranks. `rotation` takes half as many images, each in four turns.
        lr: at most 0.1.
        size: the side of the square that images are squeezed into: a multiple of 16, up to 256.
        sample: the most images to train on. They are held decoded, 4 GiB at most. The whole pool is scored.
        width: channels of the first of four stages, doubling at each.
    """

    steps: Annotated[int, Field(ge=1, le=10**6)] = 1000
    batch_size: Annotated[int, Field(ge=2, le=8192)] = 128
    lr: Annotated[float, Field(gt=0, le=0.1)] = 3e-3
    size: Annotated[int, Field(ge=16, le=256, multiple_of=16)] = 32
    sample: Annotated[int, Field(ge=2)] = 20_000
    width: Annotated[int, Field(ge=1, le=256)] = 32


class ResNetOptions(Options):
    """For all but `vae` and `inpainting`.

    Attributes:
        stem_stride: of the ResNet-18's 3×3 stem.
    """

    stem_stride: Annotated[int, Field(ge=1, le=4)] = 2


class ClusterOptions(ResNetOptions):
    """For `kmeans`, `scan` and `deepcluster`.

    Attributes:
        clusters: by default the number of classes, and at least 2. Never more than there are images.
    """

    clusters: PositiveInt | None = None  # None: the number of classes, and at least 2


class ScanOptions(ClusterOptions):
    """For `scan`.

    Attributes:
        head_steps: of the head's training.
    """

    head_steps: Annotated[int, Field(ge=1, le=10**6)] = 500


class DeepClusterOptions(ClusterOptions):
    """For `deepcluster`.

    Attributes:
        alternations: how often clustering and training take turns.
    """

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
