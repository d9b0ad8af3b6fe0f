"""`ppal project labels`: who gave each label, and when."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ppal.progress import Progress
from ppal.project.folder import Project
from ppal.project.holdout import EVALUATED
from ppal.project.survey import Survey
from ppal.project.votes import Vote


def label_history(project: Project, images: Sequence[str], progress: Progress) -> dict[str, Any]:
    """For each of `images`, by default all that were answered: its label, and each change of it, oldest first."""
    survey, histories = Survey.take(project, progress), project.ledger.histories()
    report = {}
    for key in survey.keys_of(images) if images else [key for key, one in survey.standings.items() if one.votes]:
        one = survey.standings[key]
        steps = [step | {"answers": [*map(_answer, step["answers"])]} for step in histories.get(key, ())]
        report[one.name] = {
            "state": one.state,
            "held_out": one.held_out in EVALUATED,
            "label": _answer(one.vote) if one.vote and one.state != "disputed" else None,
            "history": steps,
        }
    return report


def provenance(vote: Vote) -> dict[str, Any]:
    return {"by": vote.who, "time": vote.time or vote.received, "origin": vote.origin}


def _answer(vote: Vote) -> dict[str, Any]:
    return provenance(vote) | {"state": vote.state, "classes": dict(Counter(box[0] for box in vote.entry or ()))}
