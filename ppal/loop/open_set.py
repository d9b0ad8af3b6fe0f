"""The open-set protocol: only some of a data set's classes are to be learned."""

import re
from dataclasses import replace

import numpy as np

from ppal.arrays import owners
from ppal.datasets import Dataset
from ppal.errors import PpalError, unknown


def known_classes(known: list[str] | str, data: Dataset) -> tuple[str, ...]:
    """The classes that `known` names, or for `20%` the first fifth of the data's; in the data's order."""
    if data.task != "classification":
        raise PpalError(f"--known is for classification, and the data is for {data.task}")
    if isinstance(known, str) and (share := re.fullmatch(r"\s*(\d*\.?\d+)\s*%\s*", known)):
        if not 0 < float(share[1]) <= 100:
            raise PpalError(f"--known must be above 0% and at most 100%, not {known!r}")
        return data.classes[: max(1, round(len(data.classes) * float(share[1]) / 100))]
    names = [name.strip() for name in known.split(",")] if isinstance(known, str) else known
    for name in names or [""]:
        if name not in data.classes:
            raise unknown("class in --known,", name, data.classes)
    return tuple(name for name in data.classes if name in names)


def only_classes(data: Dataset, classes: tuple[str, ...]) -> Dataset:
    """The labels of `classes` alone, numbered by that list. A classified image goes with its label."""
    numbers = np.array([classes.index(name) if name in classes else -1 for name in data.classes], np.int64)[data.labels]
    keep = numbers >= 0
    counts = np.bincount(owners(data.counts)[keep], minlength=len(data))
    columns = {name: getattr(data, name)[keep] for name in ("boxes", "ignored", "areas")}
    columns["unchecked"] = None if data.unchecked is None else data.unchecked_classes(classes)
    data = replace(data, classes=classes, counts=counts, labels=numbers[keep], **columns)
    return data.take(np.flatnonzero(counts)) if data.task == "classification" else data
