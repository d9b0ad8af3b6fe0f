"""Where a project stands, and whether more labelling still pays."""

from collections import Counter
from typing import Any

import numpy as np

from ppal.datasets.groups import ALL_ALIKE, has_near_copy
from ppal.progress import Progress
from ppal.project.fingerprints import unseen_changes
from ppal.project.folder import Project
from ppal.project.holdout import EVALUATED, VALIDATION
from ppal.project.survey import Survey, is_label

WORTHWHILE_GAIN = 0.01
STATES = ("pool", "pending", "labelled", "empty", "unknown", "disputed", "skipped", "unreadable", "copies", "missing")


def status(project: Project, progress: Progress | None = None) -> dict[str, Any]:
    """What `ppal project status --json` prints. It may run beside another command."""
    ledger, survey = project.ledger, Survey.take(project, progress or Progress())
    train, held = survey.labels()
    states = Counter(one.state for one in survey.standings.values())
    states.update(pool=len(survey.pool), copies=survey.copies, unreadable=len(survey.scan.unreadable))
    accounted_for = {*survey.scan.unreadable, *survey.replaced}
    states.update(missing=sum(one.name not in accounted_for for one in survey.lost.values()))
    boxes = np.bincount(np.concatenate([train.labels, held.labels]), minlength=len(train.classes))
    batches: dict[str | None, Counter[str]] = {name: Counter() for name in ledger.batches()}
    for one in survey.standings.values():
        batches.get(one.batch, Counter())[one.state] += 1
    for name, images in ledger.reviews().items():
        batches[name] = Counter("in review" if waiting else "reviewed" for waiting in images.values())
    rounds = ledger.results()["rounds"]
    gain = ledger.gain(len(rounds) - 1)
    undecodable = dict.fromkeys(survey.images("unreadable").names, "cannot be decoded")
    disputed = [one for one in survey.standings.values() if one.state == "disputed"]
    notes = [*ledger.setup("mended").values()]
    if ledger.setup("all_alike").get("all_alike"):
        notes.append(f"Among the labels, {ALL_ALIKE}.")
    if note := _near_copies(survey):
        notes.append(note)
    return {
        "task": project.description.task,
        "images": {state: states[state] for state in STATES},
        "held_out": len(held),
        "untrained": unseen_changes(ledger.training(len(rounds) - 1), survey.standings, survey.lost),
        "classes": dict(zip(train.classes, boxes.tolist(), strict=True)),
        "batches": batches,
        "unreadable": survey.scan.unreadable | undecodable,
        "set_aside": survey.replaced,
        "disputed": {
            one.name: {vote.who: Counter(box[0] for box in vote.entry or ()) for vote in one.votes} for one in disputed
        },
        "notes": notes,
        "rounds": [{key: one[key] for key in ("images", "boxes", "metrics")} for one in rounds],
        "gain": gain,
        "advice": advice(gain),
    }


def _near_copies(survey: Survey) -> str | None:
    """The user's own validation set is never mended, so what leaks into it is counted."""
    labelled = {key: one.held_out for key, one in survey.standings.items() if is_label(one)}
    if not (fixed := [key for key, side in labelled.items() if side == VALIDATION]):
        return None
    trained, ledger = [key for key, side in labelled.items() if side not in EVALUATED], survey.project.ledger
    if not trained or not (count := int(has_near_copy(ledger.signatures(fixed), ledger.signatures(trained)).sum())):
        return None
    share = f"{count:,} of the {len(fixed):,} validation images"
    return f"{share} have a near copy among the training labels, so the scores run high."


def advice(gain: dict[str, Any] | None) -> str:
    """A sentence on the last round's gain over the one before, both scored on the same held-out images."""
    if not gain:
        return "It takes two trainings on the same classes, and five held-out images, to tell whether labelling pays."
    change, margin = gain["after"] - gain["before"], gain["margin"]
    figures = (
        f"the last labels moved {gain['metric']} by {change:+.3f} ± {margin:.3f} on {gain['images']:,} held-out images"
    )
    if change > margin:
        return f"Labelling still pays: {figures}."
    if change + margin < WORTHWHILE_GAIN and gain["after"] > 0:
        return f"Labelling has stopped paying, at this size of batch: {figures}."
    return f"Too few images are held out to tell whether labelling still pays: {figures}."
