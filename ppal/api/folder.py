"""`ppal.select` on a folder of images."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveInt

from ppal.api.arguments import checked
from ppal.api.options import as_options
from ppal.defaults import MIN_SCORE
from ppal.learners.ranks import launch
from ppal.progress import Progress
from ppal.project.selection import Order, select_batch
from ppal.strategies import Selection


@checked
def select_from_folder(
    images: str | Path,
    out: str | Path,
    budget: int | str = "",
    strategy: str | None = None,
    seed: int | None = None,
    detector: str | Path | None = None,
    checkpoint: str | Path | None = None,
    predictions: str | Path | None = None,
    index: str | Path | None = None,
    labelled: str | Path | None = None,
    classes: str | Path | list[str] | tuple[str, ...] | None = None,
    min_score: Annotated[float, Field(ge=0, le=1)] = MIN_SCORE,
    options: Mapping[str, Any] | None = None,
    processes: PositiveInt | None = None,
    progress: Progress | None = None,
) -> Selection:
    files = {"checkpoint": checkpoint, "predictions": predictions, "index": index, "labelled": labelled}
    given: dict[str, Any] = {name: Path(path) for name, path in files.items() if path}
    given |= {"classes": classes, "min_score": min_score, "options": as_options(options, strategy=strategy, seed=seed)}
    order = Order(Path(images), budget, Path(out), str(detector) if detector else None, **given)
    batch = launch(partial(select_batch, order), 1 if predictions else processes, progress or Progress())
    names = dict.fromkeys(name for reasons in batch.reasons for name in reasons)
    scores = {name: np.array([reasons.get(name, np.nan) for reasons in batch.reasons]) for name in names}
    return Selection(list(batch.images.names), scores)
