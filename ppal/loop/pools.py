"""Choosing the first batch, with no labels and no model."""

from pathlib import Path

from ppal import strategies
from ppal.datasets import Images
from ppal.errors import PpalError, unknown
from ppal.learners.pretrained import Embedder, check_embedder
from ppal.learners.ranks import Ranks
from ppal.loop.settings import Settings
from ppal.predictions import Pool, Predictions
from ppal.progress import Progress
from ppal.strategies import Strategy

_ON_EMBEDDINGS = ("typiclust", "herding")
NAMES = ("random", *_ON_EMBEDDINGS)


def check_initial(settings: Settings) -> None:
    """Refuse an unknown `al.initial_strategy` or a bad option, with no heavy work."""
    name, options = settings.initial_strategy, settings.initial_options
    if name not in NAMES:
        raise unknown("initial strategy", name, NAMES)
    if name in _ON_EMBEDDINGS:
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
    name = settings.initial_strategy
    if name == "random":
        return strategies.create("random"), Predictions.empty(images.names, num_classes)
    pool = Embedder(settings, cache, ranks, progress).images(images)
    return strategies.create(name, {name: settings.initial_options}), pool
