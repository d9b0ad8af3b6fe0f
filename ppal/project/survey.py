"""Setting what the ledger knows beside the image folder as it is now."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ppal import datasets
from ppal.datasets import Dataset, Header, Images, Scan
from ppal.datasets.dataset import base_name
from ppal.datasets.decoding import pixel_checksums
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


def stood(root: Path, standings: Mapping[str, Standing], moved: Mapping[str, str]) -> Images:
    """Images as they were when they got their standing. `moved` has the new places of some."""
    table = np.array([_marks(one) for one in standings.values()], np.int64).reshape(-1, 3)
    paths = [os.path.normpath(root / moved.get(name, name)) for name in standings]
    return Images(list(standings), paths, table[:, :2], table[:, 2])


def _marks(file: Header | Standing) -> tuple[int, int, int]:
    return file.width, file.height, file.digest


def _same_pixels(ledger: ProjectLedger, scan: Scan, places: Mapping[str, str]) -> dict[str, str]:
    """Those of `places` at which a file shows what was sent under the image's name."""
    if not places:
        return {}
    sent, now = ledger.pixels(), pixel_checksums(scan.images.take(scan.images.named(list(places.values()))))
    return {name: place for name, place in places.items() if name in sent and now.get(place) == sent[name]}


def _retagged(ledger: ProjectLedger, standings: Mapping[str, Standing], scan: Scan) -> dict[str, int]:
    """The new digest of each file that has changed since it was sent, but shows the same pixels."""
    found = {name: scan.headers[name].digest for name in standings if name in scan.headers}
    differing = {name: name for name, digest in found.items() if digest != standings[name].digest}
    return {name: found[name] for name in _same_pixels(ledger, scan, differing)}


def _moved(ledger: ProjectLedger, standings: Mapping[str, Standing], scan: Scan) -> dict[str, str]:
    """Where else in the folder the file of each image that is gone from its place now is."""
    gone = {name: _marks(one) for name, one in standings.items() if name not in scan.headers and name[:3] != "../"}
    alike = np.flatnonzero(np.isin(scan.images.digests, [digest for *_, digest in gone.values()]))
    found = {_marks(scan.headers[name]): name for name in scan.images.take(alike).names if name not in standings}
    places = {name: found.pop(marks) for name, marks in gone.items() if marks in found}
    # Among a million files, some share a digest by chance, but not a name as well.
    sure = {name: place for name, place in places.items() if base_name(name) == base_name(place)}
    return sure | _same_pixels(ledger, scan, {name: place for name, place in places.items() if name not in sure})


@dataclass(frozen=True)
class Survey:
    """`standings` has the images that are as they were sent. The others are `missing`, or `changed` and in the pool."""

    root: Path
    scan: Scan
    standings: dict[str, Standing]
    moved: dict[str, str]
    missing: list[str]
    changed: list[str]
    copies: int
    pool: Images

    @classmethod
    def take(cls, ledger: ProjectLedger, root: Path, remember: bool) -> Survey:
        known = ledger.headers()
        scan = look_at(root, ledger.path.parent, known)
        stored = ledger.standings()
        sent = {name: one for name, one in stored.items() if one.state != "unreadable"}
        retagged, moved = _retagged(ledger, sent, scan), _moved(ledger, sent, scan)
        if remember:
            ledger.update_headers(known, scan.headers)
            ledger.update_digests(retagged)
        standings, missing, changed = {}, [], []
        for name, standing in stored.items():
            header = scan.headers.get(moved.get(name, name))
            if name in retagged:
                standings[name] = standing._replace(digest=retagged[name])
            elif header and _marks(header) != _marks(standing):
                changed += [name] * (name in sent)
            elif header or (name.startswith("../") and (root / name).is_file()):  # first labels may lie elsewhere
                standings[name] = standing
            else:
                missing += [name] * (name in sent)
        taken = {moved.get(name, name) for name in standings}
        free = scan.images.take(np.flatnonzero([name not in taken for name in scan.images.names]))
        pool = without_copies(free, stood(root, standings, moved))
        return cls(root, scan, standings, moved, missing, changed, len(free) - len(pool), pool)

    def report(self, progress: Progress) -> None:
        report_unreadable(self.scan, progress)
        if self.missing:
            progress.note(f"Left out while their files are missing or unreadable: {some(self.missing, 3)}")
        if self.changed:
            progress.note(f"Back in the pool, since their files changed after they were sent: {some(self.changed, 3)}")

    def images(self, *states: str, held_out: bool | None = None) -> Images:
        chosen = {name: one for name, one in self.standings.items() if one.state in states}
        sides = {name: one for name, one in chosen.items() if held_out in (None, one.held_out == 1)}
        return stood(self.root, sides, self.moved)

    def labels(self, ledger: ProjectLedger, task: str) -> tuple[Dataset, Dataset]:
        """The labels to train on, and those that are held out."""
        entries, like = ledger.entries(), no_labels(ledger.classes(), task)
        sides = (self.images("labelled", "empty", held_out=side) for side in (False, True))
        train, held = (from_entries(images, [entries[name] for name in images.names], like) for images in sides)
        return train, held

    def state(self, train: Dataset) -> State:
        return State(train, self.pool, self.images("unknown"), self.images("pending"))
