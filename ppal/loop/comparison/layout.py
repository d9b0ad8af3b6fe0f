"""What a comparison holds, and where it lies."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ppal.errors import PpalError

BASELINE = "random"
SUMMARY_FILE = "comparison.json"
CACHE_FOLDER = "embeddings"
MAX_SEEDS = 1000

_TAKEN = {SUMMARY_FILE, CACHE_FOLDER, "lock", "report"}


def run_folder(folder: Path, label: str, seed: int) -> Path:
    return folder / label / f"seed-{seed}"


def check_label(label: str) -> None:
    if not re.fullmatch(r"[^\W_][\w+.,= -]{0,99}", label) or label in _TAKEN:
        raise PpalError(
            f"{label!r} cannot name a strategy's folder: start with a letter or a digit, use those and '+-.,=_ ', and "
            f"avoid {', '.join(sorted(_TAKEN))}"
        )


@dataclass(frozen=True)
class Comparison:
    """Each of `strategies` with each of `seeds`. `config`, `detector` and `options` are those of `experiment.run`.

    Attributes:
        strategies: names; or labels, each with options of its own, whose `al.strategy` is by default the label.
        metric: what the statistics are about, by default the task's main metric.
    """

    folder: Path
    strategies: Sequence[str] | Mapping[str, Mapping[str, Any]]
    seeds: Sequence[int]
    config: str | None = None
    detector: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    metric: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "folder", Path(self.folder).expanduser())
        object.__setattr__(self, "seeds", list(dict.fromkeys(self.seeds)))
        if not self.seeds or not all(isinstance(seed, int) and seed >= 0 for seed in self.seeds):
            raise PpalError(f"a comparison needs seeds that are whole numbers from 0 up, not {self.seeds}")
        for label in self.labels:
            check_label(label)

    @property
    def labels(self) -> list[str]:
        """Random is always the first."""
        return list(dict.fromkeys([BASELINE, *self.strategies]))

    def options_of(self, label: str, seed: int) -> dict[str, Any]:
        own = self.strategies.get(label, {}) if isinstance(self.strategies, Mapping) else {}
        return {**self.options, "al.strategy": label, **own, "al.seed": seed}


def parse_seeds(text: str) -> list[int]:
    """`3` is three seeds, from 0. Anything else lists them: `101-105`, `1,4,9`, or `7,` for one."""
    if re.fullmatch(r"\s*\d{1,9}\s*", text):
        spans = [range(int(text))]
    else:
        parts = re.sub(r" ?[-–] ?", "-", text).replace(",", " ").split()
        found = [re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", part) for part in parts]
        spans = [range(int(one[1]), int(one[2] or one[1]) + 1) if one else range(0) for one in found]
    if not spans or not all(spans):
        raise PpalError(
            f"--seeds takes a count such as 3, a range such as 101-105, or a list such as 1,4,9, not {text!r}"
        )
    if sum(map(len, spans)) > MAX_SEEDS:
        raise PpalError(f"--seeds {text} is more than {MAX_SEEDS:,} seeds; for the one seed N, write N-N")
    return list(dict.fromkeys(seed for span in spans for seed in span))
