"""The picks of each round as cards: a small picture, its boxes, and why it was picked."""

import io
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from ppal.datasets import Dataset
from ppal.errors import PpalError, explained
from ppal.report.grids import spread
from ppal.report.tables import short

MAX_CARDS = 360
"""In a whole page, which keeps it to a few megabytes."""

_CARDS_A_QUERY = 6, 24  # the least and the most
_MAX_BOXES = 100
_MAX_NAMED = 4
_SIDE = 192


@dataclass
class Card:
    name: str
    reasons: dict[str, str]
    unknown: bool
    jpeg: bytes = b""
    size: list[int] = field(default_factory=list)  # of the image, in whose pixels the boxes are
    boxes: list[tuple[list[float], int, str]] = field(default_factory=list)  # x, y, width, height; class; its name
    classes: list[tuple[int, str, int]] = field(default_factory=list)  # class, its name, its count
    more_classes: int = 0
    blank: bool = False  # nothing is in it, or it has no label yet


@dataclass(frozen=True)
class Gallery:
    title: str
    total: int
    cards: list[Card]


def galleries(results: Mapping[str, Any], labelled: Dataset | None, most: int) -> tuple[list[Gallery], int]:
    """About `most` cards for the queries of a run, and how many queries had to be left out."""
    queries = [(f"Picked after round {at}", one) for at, one in enumerate(results["rounds"]) if one["picked"]]
    if results["initial"]:
        queries.insert(0, ("First images", {"picked": results["initial"], "scores": []}))
    kept = spread(queries, max(1, most // _CARDS_A_QUERY[0]))
    each = min(_CARDS_A_QUERY[1], max(1, most // max(1, len(kept)) // _CARDS_A_QUERY[0]) * _CARDS_A_QUERY[0])
    rows = {name: row for row, name in enumerate(labelled.images.names)} if labelled else {}
    shown = []
    for title, one in kept:
        unknown, cards = set(one.get("unknown") or ()), []
        for at, name in enumerate(one["picked"][: each if one["scores"] else _CARDS_A_QUERY[0]]):
            scores = one["scores"][at] if one["scores"] else {}
            cards.append(Card(name, {key: short(value) for key, value in scores.items()}, name in unknown))
            if labelled and name in rows:
                _fill(cards[-1], labelled.take(np.array([rows[name]])))
        shown.append(Gallery(title, len(one["picked"]), cards))
    return shown, len(queries) - len(kept)


def _fill(card: Card, one: Dataset) -> None:
    counts = Counter(one.labels.tolist())
    card.classes = [(label, one.classes[label], count) for label, count in counts.most_common(_MAX_NAMED)]
    card.blank = not counts and one.task != "segmentation"
    card.more_classes = len(counts) - len(card.classes)
    with suppress(PpalError), explained("no thumbnail"):  # the page says how many are missing
        image = Image.fromarray(one.images.rgb(0))
        card.size = list(image.size)
        scale = min(1, _SIDE / max(image.size))  # `thumbnail` would leave a thin image no pixels
        image = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))), reducing_gap=2)
        image.save(buffer := io.BytesIO(), "JPEG", quality=75)
        card.jpeg = buffer.getvalue()
    if one.task == "detection":
        corners, labels = one.boxes[:_MAX_BOXES], one.labels[:_MAX_BOXES].tolist()
        boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).astype(float).round(1).tolist()
        card.boxes = [(box, label, one.classes[label]) for box, label in zip(boxes, labels, strict=True)]
