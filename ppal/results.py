"""What the rounds of a `results.json` say about themselves."""

from collections.abc import Mapping, Sequence
from typing import Any

Rounds = Sequence[Mapping[str, Any]]

OPEN_SET_RATES = ("query_precision", "query_recall")


def metric_names(rounds: Rounds) -> list[str]:
    """The main metric comes first. A project's rounds may have none."""
    return list(dict.fromkeys(name for one in rounds for name in one["metrics"]))


def cost_names(rounds: Rounds) -> list[str]:
    """What the labels are counted in. Only detection has boxes."""
    metrics = metric_names(rounds)
    detection = (
        metrics[0].startswith("AP") if metrics else any(one["boxes"] not in (0, one["images"]) for one in rounds)
    )
    return ["images", "boxes"] if detection else ["images"]
