"""Setting what the ledger knows beside the files as they are now. An image is wherever its content is."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from ppal import datasets
from ppal.datasets import Dataset, Images, Scan
from ppal.errors import PpalError, some
from ppal.loop.label_json import from_entries, no_labels
from ppal.loop.outcome import Outcome
from ppal.loop.state import State
from ppal.progress import Progress
from ppal.project.folder import MEMO_FILE, Project
from ppal.project.holdout import EVALUATED
from ppal.project.ledger import Standing
from ppal.project.searching import search


def scan_images(root: Path, own: Path, memo: Path | None, progress: Progress) -> Scan:
    """The images under `root`. ppal's own folder may lie within it, and is marked to be left out."""
    if root == own:
        raise PpalError(f"{own} is the image folder itself; choose another for ppal's files")
    scan = datasets.scan(root, memo, progress)
    if own.is_relative_to(root) and any(path.startswith(f"{own}{os.sep}") for path in scan.images.paths):
        raise PpalError(f"{own} holds some of the images; choose another folder for ppal's files")
    return scan


def report_unreadable(scan: Scan, progress: Progress) -> None:
    if scan.unreadable:
        reasons = (f"{name} ({reason})" for name, reason in scan.unreadable.items())
        progress.note(f"Passed over {len(scan.unreadable):,} files: {some(reasons)}")


@dataclass(frozen=True)
class Survey:
    """`found` has the images of `standings` whose files are there, in that order, under their present names."""

    project: Project
    scan: Scan
    standings: dict[str, Standing]
    found: Images
    lost: dict[str, Standing]
    pool: Images
    copies: int

    @classmethod
    def take(cls, project: Project, progress: Progress) -> Survey:
        """It records only where files are, so it needs no lock."""
        ledger, root = project.ledger, project.root
        scan = scan_images(root, project.folder, project.folder / MEMO_FILE, progress)
        scans = [scan, *(_outside(project, number, folder, progress) for number, folder in enumerate(project.labelled))]
        files = Images.concat([one.images for one in scans]) if scans[1:] else scan.images
        standings, contents = ledger.standings(), ledger.contents()
        rows = _rows(files, contents, standings)
        lost = {key: one for key, one in standings.items() if key not in rows and one.state != "unreadable"}
        new, looks = search(ledger, lost, files, scans, contents, progress) if lost else ({}, {})
        if new:
            rows = _rows(files, contents := contents | new, standings)
        moved = {key: files.names[row] for key, row in rows.items() if files.names[row] != standings[key].name}
        if moved or new:
            if mended := ledger.record_files(moved, new, looks, project.description.holdout):
                project.note_mended(mended, progress)
            standings = ledger.standings()
        for one in scans:
            one.files.settle()

        there = {key: one for key, one in standings.items() if key in rows and one.state != "released"}
        taken = np.isin(scan.images.digests, [digest for digest, key in contents.items() if key in there])
        first_of_each = np.zeros(len(taken), bool)
        first_of_each[np.unique(scan.images.digests, return_index=True)[1]] = True
        pool = scan.images.take(np.flatnonzero(first_of_each & ~taken))
        copies = len(taken) - len(pool) - sum(rows[key] < len(taken) for key in there)
        found = files.take(np.array([rows[key] for key in there], np.int64))
        lost = {key: one for key, one in lost.items() if key not in rows and one.state != "released"}
        return cls(project, scan, there, found, lost, pool, copies)

    @cached_property
    def replaced(self) -> list[str]:
        """The names that lost images had, and that now hold other pixels."""
        names = {one.name for one in self.lost.values()}
        return [name for name in self.scan.images.names if name in names] if names else []

    def report(self, progress: Progress) -> None:
        report_unreadable(self.scan, progress)
        if missing := sorted({one.name for one in self.lost.values()} - set(self.replaced)):
            progress.note(f"Left out while their files are missing or unreadable: {some(missing, 3)}")
        if self.replaced:
            progress.note(
                f"Their labels are set aside, since these files changed after they were sent: {some(self.replaced, 3)}"
            )
        if disputed := self.images("disputed").names:
            progress.note(f"Left out until their annotators' answers are settled: {some(disputed, 3)}")

    def keys_of(self, images: Sequence[str]) -> list[str]:
        """Of images that are given by their names within the image folder, or by their paths."""
        keys = dict(zip(self.found.paths, self.standings, strict=True))
        keys |= zip(self.found.names, self.standings, strict=True)
        found = {name: keys.get(name) or keys.get(str(Path(name).expanduser().resolve())) for name in images}
        if others := [name for name, key in found.items() if key is None]:
            raise PpalError(f"not among the images that were sent or labelled: {some(others)}")
        return list(dict.fromkeys(filter(None, found.values())))

    def images(self, *states: str) -> Images:
        return self.found.take(np.flatnonzero([one.state in states for one in self.standings.values()]))

    def labels(self) -> tuple[Dataset, Dataset]:
        """The labels to train on, and those that are held out."""
        like = no_labels(self.project.ledger.classes(), self.project.description.task)
        standings, sets = list(self.standings.values()), []
        for held_out in (False, True):
            rows = [
                row for row, one in enumerate(standings) if is_label(one) and (one.held_out in EVALUATED) == held_out
            ]
            votes = [vote for row in rows if (vote := standings[row].vote)]
            labels = from_entries(self.found.take(np.array(rows, np.int64)), [vote.entry for vote in votes], like)
            unchecked = np.array([[not vote.covers(name) for name in like.classes] for vote in votes], bool)
            sets.append(replace(labels, unchecked=unchecked) if unchecked.any() else labels)
        return sets[0], sets[1]

    def state(self, train: Dataset) -> State:
        return State(train, self.pool, self.images("unknown"), self.images("pending", "disputed"))


def open_outcome(folder: Path) -> Outcome:
    """A project as a run, whose images are named by their keys. A pick with no label yet is there with no boxes."""
    project, labelled = Project.open(folder), None
    ledger = project.ledger
    with suppress(PpalError):  # the images are gone
        survey, entries = Survey.take(project, Progress()), ledger.entries()
        images = replace(survey.found, names=list(survey.standings))
        like = no_labels(ledger.classes(), project.description.task)
        labelled = from_entries(images, [entries.get(key) for key in images.names], like)
    return Outcome(project.folder, ledger.results(), labelled)


def is_label(standing: Standing) -> bool:
    return standing.state in ("labelled", "empty")


def _outside(project: Project, number: int, folder: Path, progress: Progress) -> Scan:
    """A folder of labelled data, with each image named by its path from the image folder."""
    scan = datasets.scan(folder, project.folder / f"labelled-{number}-{MEMO_FILE}", progress)
    way = Path(os.path.relpath(folder, project.root)).as_posix()
    return replace(scan, images=replace(scan.images, names=[f"{way}/{name}" for name in scan.images.names]))


def _rows(files: Images, contents: Mapping[int, str], standings: Mapping[str, Standing]) -> dict[str, int]:
    """Each key's file: the one under the name that it had, or else the first with its content."""
    rows: dict[str, int] = {}
    for row in np.flatnonzero(np.isin(files.digests, list(contents))).tolist():
        key = contents[int(files.digests[row])]
        if key in standings and (key not in rows or files.names[row] == standings[key].name != files.names[rows[key]]):
            rows[key] = row
    return rows
