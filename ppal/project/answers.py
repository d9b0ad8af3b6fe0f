"""Sending a project's batches to annotators, and taking in what comes back."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from ppal.datasets import Images, Problem
from ppal.errors import PpalError, unknown
from ppal.labeling import Answers, Batch, read_answers, server
from ppal.project.folder import Project
from ppal.project.ledger import Verdict


@dataclass(frozen=True)
class Intake:
    """What an import did: how many images ended how, the classes that were new, and the reader's notes."""

    tally: dict[str, int]
    new_classes: tuple[str, ...]
    notes: list[Problem]


def import_file(project: Project, path: Path, reviewed: bool = False) -> Intake:
    """Take in an annotation tool's export, all of it or none. Answers that were imported before change nothing."""
    with project.lock():
        batches = _sent(project)
        return _take_in(project, read_answers(path.expanduser(), batches, reviewed), batches, once=True)


def push(project: Project, url: str | None, token: str, number: int | None = None) -> tuple[str, list[str]]:
    """Send the batches that have unanswered images to Label Studio. Returns its project's address, and their names."""
    with project.lock():
        url, number = _server(project, url, number)
        waiting = {one.batch for one in project.ledger.standings().values() if one.state == "pending"}
        batches = {name: batch for name, batch in project.batches().items() if name in waiting}
        if not batches:
            raise PpalError("no batch is waiting for labels; `ppal project next` picks one")
        for name, batch in batches.items():
            number = server.push(batch, project.batch_folder(name), url, token, number)
            project.update(label_studio_url=url, label_studio_project=number)
        return f"{url}/projects/{number}", list(batches)


def pull(project: Project, url: str | None, token: str, number: int | None = None, reviewed: bool = False) -> Intake:
    """Take in the answers that Label Studio has now."""
    with project.lock():
        url, number = _server(project, url, number)
        if number is None:
            raise PpalError("nothing was pushed to this server; push first, or name its project with --project-id")
        batches = _sent(project)
        return _take_in(project, server.pull(url, token, number, batches, reviewed), batches, once=False)


def release(project: Project, batch: str) -> int:
    """Put the unanswered and skipped images of a batch back in the pool. A late answer is still taken."""
    with project.lock():
        if (batch := Path(batch).name) not in project.ledger.batches():
            raise unknown("batch", batch, project.ledger.batches())
        return project.ledger.release(batch)


def _server(project: Project, url: str | None, number: int | None) -> tuple[str, int | None]:
    known = project.description.label_studio_url
    if not (url := url or known):
        raise PpalError("name the Label Studio server with --url")
    url, in_url = server.parse_address(url)
    return url, number or in_url or (project.description.label_studio_project if url == known else None)


def _sent(project: Project) -> list[Batch]:
    if not (batches := list(project.batches().values())):
        raise PpalError("this project has no batch yet; `ppal project next` picks one")
    return batches


def _take_in(project: Project, answers: Answers, batches: list[Batch], once: bool) -> Intake:
    ledger, verdicts = project.ledger, {}
    for answer in answers.answers:
        if answer.state != "pending":
            entry = [[name, *map(float, box), bool(ignored), _area(*box)] for name, *box, ignored in answer.boxes]
            verdicts[answer.image] = Verdict(answer.state, entry if answer.state == "labelled" else None, answer.time)
    # An export that has no times cannot show that it is older than a correction. That it was seen before does.
    checksum = hashlib.sha256(json.dumps(sorted(verdicts.items())).encode()).hexdigest() if once else None
    classes, tally = ledger.classes(), {"unchanged": len(verdicts)}
    if verdicts and not (checksum and ledger.imported(checksum)):
        images = Images.concat([batch.images for batch in batches])
        tally = dict(ledger.record_answers(verdicts, images, project.description.holdout, checksum))
    tally["pending"] = len(answers.answers) - len(verdicts)
    return Intake(
        {key: count for key, count in tally.items() if count}, ledger.classes()[len(classes) :], answers.notes
    )


def _area(x1: float, y1: float, x2: float, y2: float) -> float:
    return float((x2 - x1) * (y2 - y1))
