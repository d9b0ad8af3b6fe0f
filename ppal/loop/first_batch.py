"""Choosing the first batch, with no labels and no model."""

from pathlib import Path

from ppal import strategies
from ppal.datasets import Images
from ppal.datasets.decoding import none_decoded
from ppal.errors import PpalError, unknown
from ppal.learners.pretext.options import OPTIONS, parse_options
from ppal.learners.pretrained import Embedder, check_embedder
from ppal.learners.ranks import Ranks
from ppal.loop.settings import Settings
from ppal.predictions import Pool, Predictions
from ppal.progress import Progress
from ppal.strategies import Strategy
from ppal.strategies.clusters import repeats
from ppal.strategies.first import EqualQuotas, Hardest
lazy from ppal.learners.pretext.study import SCORERS, Study

_ON_EMBEDDINGS = ("typiclust", "herding")
NAMES = ("random", *OPTIONS, *_ON_EMBEDDINGS)


def check_initial(settings: Settings) -> None:
    """Refuse an unknown `al.initial_strategy` or a bad option, with no heavy work."""
    name, options = settings.initial_strategy, settings.initial_options
    if name not in NAMES:
        raise unknown("initial strategy", name, NAMES)
    if name in OPTIONS:
        parse_options(name, options)
    elif name in _ON_EMBEDDINGS:
        strategies.create(name, {name: options})
        check_embedder(settings)
    elif options:
        raise PpalError(f"the initial strategy random has no options, but al.initial_options is {options}")


def initial_pool(
    images: Images, num_classes: int, settings: Settings, cache: Path, ranks: Ranks, progress: Progress
) -> tuple[Strategy, Pool]:
    """A strategy, and the table that it picks the first batch from. All ranks call this.

    But for `random`, which decodes nothing, the table lacks the images that cannot be decoded.
    """
    check_initial(settings)
    name, options = settings.initial_strategy, settings.initial_options
    if name == "random" or not images:
        return strategies.create("random"), Predictions.empty(images.names, num_classes)
    if name in _ON_EMBEDDINGS:
        if not (embeddings := Embedder(settings, cache, ranks, progress).images(images)):
            raise none_decoded(images)
        return strategies.create(name, {name: options}), embeddings
    outputs, values = Study(images, settings, cache, ranks, progress).run(name, options, num_classes)
    copies = repeats(images.digests[outputs.rows, None])
    columns = {"loss" if name in SCORERS else "cluster": values, "copy": copies}
    table = Predictions(outputs.image_ids, 0 * outputs.rows, [], [], num_classes=num_classes, image_columns=columns)
    return Strategy(Hardest(name)) if name in SCORERS else Strategy(selector=EqualQuotas(name)), table
