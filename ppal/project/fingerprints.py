"""Whether a project's last model has seen the labels as they are now."""

from collections.abc import Mapping

from ppal.datasets.identity import digest_of
from ppal.project.holdout import EVALUATED
from ppal.project.ledger import Standing, Training
from ppal.project.votes import Vote


def label_prints(standings: Mapping[str, Standing]) -> dict[str, int]:
    """A fingerprint of each answer that is trained on, by its image's key."""
    answered = {key: one for key, one in standings.items() if one.state in ("labelled", "empty", "unknown")}
    return {key: label_print(one.vote) for key, one in answered.items() if one.vote and one.held_out not in EVALUATED}


def label_print(vote: Vote) -> int:
    return digest_of(repr([vote.entry, sorted(vote.classes or ())]).encode())


def unseen_changes(model: Training | None, present: Mapping[str, Standing], lost: Mapping[str, Standing]) -> int:
    """How many images have a label that `model` has not seen, or have lost one that it has.

    An image whose file is away counts for nothing: a passing outage must not replace a model with a worse one.
    """
    seen, now = model.labels if model else {}, label_prints(present)
    away = label_prints(lost)
    return sum(seen.get(key) != now.get(key, away.get(key)) for key in seen.keys() | now.keys())
