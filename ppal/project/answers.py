"""Sending a project's batches to annotators, and taking in what comes back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ppal.datasets import Problem
from ppal.errors import PpalError, some, unknown
from ppal.labeling import Answers, Batch, server
from ppal.labeling.answers import NoExportError, Reader
from ppal.labeling.batch import MANIFEST
from ppal.progress import Progress
from ppal.project.data_sets import read_data_set
from ppal.project.folder import Project
from ppal.project.intake import weigh
from ppal.project.ledger import ProjectLedger
from ppal.project.votes import CHOSEN


@dataclass(frozen=True)
class Intake:
    """What an import did: how many images ended how, the classes that were new, and notes for the user."""

    tally: dict[str, int]
    new_classes: tuple[str, ...]
    notes: list[Problem]


def import_file(
    project: Project,
    path: Path,
    reviewed: bool = False,
    replace: bool | None = None,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Intake:
    """Take in an annotation tool's export or a labelled data set, all of it or none. A repeat changes nothing.

    With `replace`, its labels take the place of any others. If that is False, no label gives way where it is in doubt.
    A `dry_run` works on a copy of the ledger.
    """
    path = path.expanduser()
    with project.lock_labels(), TemporaryDirectory() as scratch:
        ledger, batches = project.ledger.copy_to(Path(scratch)) if dry_run else project.ledger, project.batches()
        reader = _reader(ledger, batches, reviewed)
        try:
            answers = reader.read(path)
        except PpalError as error:
            if reader.touched or not path.exists() or (path / MANIFEST).is_file():
                raise
            try:
                reader = _reader(ledger, batches, reviewed)
                answers, places = read_data_set(project, ledger, path, batches, reader, progress or Progress())
            except PpalError as second:
                if isinstance(error, NoExportError):
                    raise
                raise PpalError(f"{error} (Nor can it be read as a labelled data set: {second})") from second
            if not dry_run and places != project.description.labelled:
                project.update(labelled=places)
        return _take_in(project, ledger, answers, batches, path.name, replace)


def push(project: Project, url: str | None, token: str, number: int | None = None) -> tuple[str, list[str]]:
    """Send the batches that have unanswered images to Label Studio. Returns its project's address, and their names."""
    with project.lock_labels():
        url, number = _server(project, url, number)
        waiting = {one.batch for one in project.ledger.standings().values() if one.state == "pending"}
        waiting |= {name for name, images in project.ledger.reviews().items() if any(images.values())}
        batches = {name: batch for name, batch in project.batches().items() if name in waiting}
        if not batches:
            raise PpalError("no batch is waiting for labels; `ppal project next` picks one")
        for name, batch in batches.items():
            number = server.push(batch, project.batch_folder(name), url, token, number)
            project.update(label_studio_url=url, label_studio_project=number)
        return f"{url}/projects/{number}", list(batches)


def pull(
    project: Project,
    url: str | None,
    token: str,
    number: int | None = None,
    reviewed: bool = False,
    replace: bool | None = None,
) -> Intake:
    """Take in the answers that Label Studio has now."""
    with project.lock_labels():
        url, number = _server(project, url, number)
        if number is None:
            raise PpalError("nothing was pushed to this server; push first, or name its project with --project-id")
        if not (batches := project.batches()):
            raise PpalError("this project has no batch yet; `ppal project next` picks one")
        answers = server.pull_into(_reader(project.ledger, batches, reviewed), url, token, number)
        return _take_in(project, project.ledger, answers, batches, f"Label Studio's project {number}", replace)


def release(project: Project, batch: str) -> int:
    """Put the unanswered and skipped images of a batch back in the pool. A late answer is still taken."""
    with project.lock_labels():
        return project.ledger.release(project.batch_named(batch))


def undo(project: Project) -> tuple[str, int]:
    """Take back the last import, settlement or change of classes. Returns what it was, and its number of images."""
    with project.lock_labels():
        if undone := project.ledger.undo(classes_too=False):
            return undone
        with project.lock():  # the classes must not change under a training
            if undone := project.ledger.undo():
                return undone
    raise PpalError("there is no import to undo")


def settle(project: Project, keep: str, images: Sequence[str] = ()) -> int:
    """Let the answers of `keep` stand in the disputed `images`, by default in all that have one. Returns their number.

    `keep` is an annotator as `status` names them, or the end of that, such as `user 3`.
    """
    with project.lock_labels():
        disputed = {key: one for key, one in project.ledger.standings().items() if one.state == "disputed"}
        if others := set(images) - {one.name for one in disputed.values()}:
            raise PpalError(f"not disputed: {some(sorted(others))}")
        if not disputed:
            raise PpalError("no image is disputed")
        changed = {}
        for key, one in disputed.items():
            chosen = [vote for vote in one.votes if f" {vote.who}".endswith(f" {keep.strip()}")]
            if len(chosen) == 1 and (not images or one.name in images):
                changed[key] = [replace(vote, rank=CHOSEN if vote is chosen[0] else 0) for vote in one.votes]
        if not changed:
            raise unknown("annotator", keep, {vote.who for one in disputed.values() for vote in one.votes})
        project.ledger.record_change(f"the settlement for {keep}", changed, {}, project.description.holdout)
        return len(changed)


def _server(project: Project, url: str | None, number: int | None) -> tuple[str, int | None]:
    known = project.description.label_studio_url
    if not (url := url or known):
        raise PpalError("name the Label Studio server with --url")
    url, in_url = server.parse_address(url)
    return url, number or in_url or (project.description.label_studio_project if url == known else None)


def _reader(ledger: ProjectLedger, batches: dict[str, Batch], reviewed: bool) -> Reader:
    classes, renamed = ledger.class_names()
    names = {name: name for name in classes} | renamed
    return Reader(list(batches.values()), reviewed, ledger.sent(), names, _reviews(ledger, batches))


def _reviews(ledger: ProjectLedger, batches: dict[str, Batch]) -> dict[str, int]:
    """The number of each batch that is a review, by its name."""
    folders = ledger.batches()
    return {batches[name].name: folders.index(name) + 1 for name in ledger.reviews() if name in batches}


def _take_in(
    project: Project,
    ledger: ProjectLedger,
    answers: Answers,
    batches: dict[str, Batch],
    source: str,
    replace: bool | None,
) -> Intake:
    standings, classes, about = ledger.standings(), ledger.classes(), project.description
    names = {folder: batch.name for folder, batch in batches.items()}
    out_in = {key: None if one.state == "released" else names.get(one.batch or "") for key, one in standings.items()}
    past, reviews = ledger.past_votes(about.task), _reviews(ledger, batches)
    changes = weigh(answers.answers, standings, past, out_in, reviews, replace)
    notes = changes.notes(standings)
    if moved := ledger.record_change(f"the import of {source}", changes.changed, changes.refreshed, about.holdout):
        notes.append(f"{moved:,} held-out images now have a near copy among the training images, and join those.")
    ledger.record_reviewed((one.batch, one.image) for one in answers.answers if one.state != "pending")
    all_notes = [*answers.notes, *(Problem("", "", note) for note in notes)]
    return Intake(changes.tally(), ledger.classes()[len(classes) :], all_notes)
