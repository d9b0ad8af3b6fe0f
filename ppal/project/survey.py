"""Setting what the ledger knows beside the image folder as it is now."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ppal import datasets
from ppal.datasets import Dataset, Header, Images, Scan
from ppal.errors import PpalError, some
from ppal.loop.entries import from_entries, no_labels
from ppal.loop.state import State
from ppal.progress import Progress
from ppal.project.ledger import ProjectLedger, Standing


def look_at(root: Path, own: Path, known: Mapping[str, Header]) -> Scan:
    """The images under `root`. ppal's own folder may lie within it, and is marked to be left out."""
    if root == own:
        raise PpalError(f"{own} is the image folder itself; choose another for ppal's files")
    scan = datasets.scan(root, known)
    if own.is_relative_to(root) and any(path.startswith(f"{own}{os.sep}") for path in scan.images.paths):
        raise PpalError(f"{own} holds some of the images; choose another folder for ppal's files")
    return scan


def report_unreadable(scan: Scan, progress: Progress) -> None:
    if scan.unreadable:
        reasons = (f"{name} ({reason})" for name, reason in scan.unreadable.items())
        progress.note(f"Passed over {len(scan.unreadable):,} files: {some(reasons)}")


def without_copies(pool: Images, paid_for: Images) -> Images:
    """The pool less exact copies of images that are labelled or sent out already."""
    return pool.take(np.delete(np.arange(len(pool)), list(datasets.copies(pool, paid_for))))


def stood(root: Path, standings: Mapping[str, Standing]) -> Images:
    """Images as they were when they got their standing."""
    table = np.array([(one.width, one.height, one.digest) for one in standings.values()], np.int64).reshape(-1, 3)
    paths = [os.path.normpath(root / name) for name in standings]
    return Images(list(standings), paths, table[:, :2], table[:, 2])


@dataclass(frozen=True)
class Survey:
    """`standings` has the images whose file is as it was. The others are `missing`, or `changed` and in the pool."""

    root: Path
    scan: Scan
    standings: dict[str, Standing]
    missing: list[str]
    changed: list[str]
    pool: Images

    @classmethod
    def take(cls, ledger: ProjectLedger, root: Path, remember: bool) -> "Survey":
        known = ledger.headers()
        scan = look_at(root, ledger.path.parent, known)
        if remember:
            ledger.update_headers(known, scan.headers)
        standings, missing, changed = {}, [], []
        for name, standing in ledger.standings().items():
            header = scan.headers.get(name)
            if header and header.digest != standing.digest:
                changed += [name] * (standing.state != "unreadable")
            elif header or (name.startswith("../") and (root / name).is_file()):  # first labels may lie elsewhere
                standings[name] = standing
            else:
                missing += [name] * (standing.state != "unreadable")
        free = scan.images.take(np.flatnonzero([name not in standings for name in scan.images.names]))
        return cls(root, scan, standings, missing, changed, without_copies(free, stood(root, standings)))

    def report(self, progress: Progress) -> None:
        report_unreadable(self.scan, progress)
        if self.missing:
            progress.note(f"Left out while their files are missing or unreadable: {some(self.missing, 3)}")
        if self.changed:
            progress.note(f"Back in the pool, since their files changed after they were sent: {some(self.changed, 3)}")

    def images(self, *states: str, held_out: bool | None = None) -> Images:
        chosen = {name: one for name, one in self.standings.items() if one.state in states}
        sides = {name: one for name, one in chosen.items() if held_out in (None, one.held_out == 1)}
        return stood(self.root, sides)

    def labels(self, ledger: ProjectLedger, task: str) -> tuple[Dataset, Dataset]:
        """The labels to train on, and those that are held out."""
        entries, like = ledger.entries(), no_labels(ledger.classes(), task)
        sides = (self.images("labelled", "empty", held_out=side) for side in (False, True))
        train, held = (from_entries(images, [entries[name] for name in images.names], like) for images in sides)
        return train, held

    def state(self, train: Dataset) -> State:
        return State(train, self.pool, self.images("unknown"), self.images("pending"))
