"""A project's ledger: a run's, with what people as the oracle add to it.

Labels arrive when they arrive, so a label's query is the first round that can train on it. Query −1 holds the labels
that a given checkpoint has seen already. An image that has no row in `states` is in the pool.
"""

import hashlib
import json
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ppal.datasets import Header, Images
from ppal.labeling.answers import same_labels
from ppal.loop.ledger import Ledger
from ppal.strategies import Selection

_TABLES = (
    # What the last look at the image folder found, so that an unchanged file is not opened again.
    "files (name TEXT PRIMARY KEY, bytes, mtime, width, height, digest) WITHOUT ROWID",
    # `state` is pending, labelled, empty, unknown, skipped or unreadable. It holds for the file with this digest.
    "states (image TEXT PRIMARY KEY, state TEXT NOT NULL, width, height, digest, batch, held_out, time)",
    # The checksum of the pixels that were last sent or labelled, which tells new metadata from a new image.
    "pixels (image TEXT PRIMARY KEY, checksum) WITHOUT ROWID",
    "batches (folder TEXT PRIMARY KEY)",
    "trainings (number INTEGER PRIMARY KEY, classes JSON NOT NULL, gain JSON)",
    "imports (checksum TEXT PRIMARY KEY)",
)
ANSWERED = ("labelled", "empty", "unknown")


class Standing(NamedTuple):
    """A row of `states`. `held_out` is None until the image's first label decides it, for good."""

    state: str
    width: int
    height: int
    digest: int
    batch: str | None
    held_out: int | None
    time: str | None


class Verdict(NamedTuple):
    """An answer for one image: `labelled` with its entry, `unknown` or `skipped`."""

    state: str
    entry: list[list[Any]] | None
    time: str | None = None


class ProjectLedger(Ledger):
    _tables = (*Ledger._tables, *_TABLES)

    def classes(self) -> tuple[str, ...]:
        """Classes are only ever added at the end, so an earlier model's are the first of them."""
        return tuple(self.setup()["classes"])

    def headers(self) -> dict[str, Header]:
        with self._transaction() as db:
            return {row[0]: Header(*row[1:]) for row in db.execute("SELECT * FROM files")}

    def update_headers(self, old: Mapping[str, Header], new: Mapping[str, Header]) -> None:
        with self._transaction() as db:
            db.executemany("DELETE FROM files WHERE name = ?", ([name] for name in old if name not in new))
            changed = ((name, *header) for name, header in new.items() if old.get(name) != header)
            db.executemany("REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?)", changed)

    def standings(self) -> dict[str, Standing]:
        with self._transaction() as db:
            return _standings(db)

    def pixels(self) -> dict[str, int]:
        with self._transaction() as db:
            return dict(db.execute("SELECT * FROM pixels"))

    def record_pixels(self, checksums: Mapping[str, int]) -> None:
        with self._transaction() as db:
            _set_pixels(db, checksums)

    def update_digests(self, digests: Mapping[str, int]) -> None:
        """Let standings hold for files that were saved again with the same pixels."""
        with self._transaction() as db:
            db.executemany("UPDATE states SET digest = ? WHERE image = ?", (pair[::-1] for pair in digests.items()))

    def batches(self) -> list[str]:
        """The batches' folders, oldest first."""
        with self._transaction() as db:
            return [folder for (folder,) in db.execute("SELECT folder FROM batches ORDER BY rowid")]

    def record_batch(
        self, folder: str, query: int, picks: Selection, images: Images, pixels: Mapping[str, int]
    ) -> None:
        """The checksums go in with the states: alone, they would vouch for a replaced file's old label."""
        with self._transaction() as db:
            _set_pixels(db, pixels)
            db.execute("INSERT INTO batches VALUES (?)", [folder])
            self._add_picks(db, query, picks)
            _set_states(db, images, "pending", folder)

    def record_unreadable(self, images: Images) -> None:
        with self._transaction() as db:
            _set_states(db, images, "unreadable", None)

    def release(self, batch: str) -> int:
        """Put a batch's unanswered and skipped images back in the pool. Returns how many there were."""
        with self._transaction() as db:
            return db.execute(
                "DELETE FROM states WHERE batch = ? AND state IN ('pending', 'skipped')", [batch]
            ).rowcount

    def imported(self, checksum: str) -> bool:
        with self._transaction() as db:
            return bool(db.execute("SELECT 1 FROM imports WHERE checksum = ?", [checksum]).fetchone())

    def record_answers(
        self, verdicts: Mapping[str, Verdict], images: Images, holdout: float | None, checksum: str | None = None
    ) -> Counter[str]:
        """Take in answers for some of `images`, all or none, and count what became of them.

        Of the images that get their first label, enough are held out to keep the share `holdout`. With None, the labels
        are those of a given checkpoint: they need no training, and can never be held out.
        """
        tally: Counter[str] = Counter()
        with self._transaction() as db:
            before = _standings(db)
            _set_states(
                db, images.take(images.named([name for name in verdicts if name not in before])), "pending", None
            )
            history = defaultdict(list)
            for image, entry in db.execute("SELECT image, boxes FROM labels ORDER BY id"):
                history[image].append(entry)
            entries: dict[str, Any] = {}
            for image, verdict in verdicts.items():
                outcome = _outcome(verdict, before.get(image), history[image])
                tally[outcome] += 1
                if outcome not in ("unchanged", "outdated"):
                    db.execute("UPDATE states SET state = ? WHERE image = ?", [_state(verdict), image])
                    entries |= {} if outcome == "skipped" else {image: verdict.entry}
                if outcome != "outdated" and verdict.time and (verdict.state != "skipped" or outcome == "skipped"):
                    db.execute("UPDATE states SET time = ? WHERE image = ?", [verdict.time, image])
            (query,) = db.execute("SELECT COUNT(*) FROM trainings").fetchone()
            self._add_entries(db, -1 if holdout is None else query, entries)
            _add_classes(db, [box[0] for entry in entries.values() for box in entry or ()])
            _hold_out(db, holdout)
            db.execute("INSERT OR IGNORE INTO imports SELECT ? WHERE ? IS NOT NULL", [checksum, checksum])
        return tally

    def add_classes(self, names: Sequence[str]) -> None:
        with self._transaction() as db:
            _add_classes(db, names)

    def trainings(self) -> list[tuple[str, ...]]:
        """The classes of each finished round's model."""
        with self._transaction() as db:
            rows = db.execute("SELECT classes FROM trainings JOIN rounds USING (number) ORDER BY number")
            return [tuple(json.loads(classes)) for (classes,) in rows]

    def untrained(self, number: int) -> int:
        """How many images have a training label that no round before `number` has seen."""
        new = (
            "SELECT COUNT(DISTINCT image) FROM labels JOIN states USING (image) WHERE query >= ? AND held_out IS NOT 1"
        )
        with self._transaction() as db:
            return db.execute(new, [number]).fetchone()[0]

    def can_resume(self, number: int) -> bool:
        """Whether round `number` was begun, and no label or class has come since."""
        with self._transaction() as db:
            begun = db.execute("SELECT classes FROM trainings WHERE number = ?", [number]).fetchone()
            later = db.execute("SELECT 1 FROM labels WHERE query > ?", [number]).fetchone()
            return bool(begun) and not later and json.loads(begun[0]) == _classes(db)

    def begin_training(self, number: int) -> None:
        with self._transaction() as db:
            db.execute("UPDATE labels SET query = ? WHERE query > ?", [number, number])
            db.execute("REPLACE INTO trainings VALUES (?, ?, NULL)", [number, json.dumps(_classes(db))])

    def record_gain(self, number: int, gain: Mapping[str, Any] | None) -> None:
        with self._transaction() as db:
            db.execute("UPDATE trainings SET gain = ? WHERE number = ?", [json.dumps(gain), number])

    def gain(self, number: int) -> dict[str, Any] | None:
        with self._transaction() as db:
            row = db.execute("SELECT gain FROM trainings WHERE number = ?", [number]).fetchone()
        return json.loads(row[0]) if row and row[0] else None

    @staticmethod
    def _sizes(db: sqlite3.Connection, number: int) -> tuple[int, int]:
        held = "SELECT image FROM states WHERE held_out = 1"
        last = f"SELECT MAX(id), boxes FROM labels WHERE query <= ? AND image NOT IN ({held}) GROUP BY image"
        return db.execute(f"SELECT COUNT(*), SUM(json_array_length(boxes)) FROM ({last})", [number]).fetchone()


def _standings(db: sqlite3.Connection) -> dict[str, Standing]:
    return {row[0]: Standing(*row[1:]) for row in db.execute("SELECT * FROM states ORDER BY image")}


def _set_states(db: sqlite3.Connection, images: Images, state: str, batch: str | None) -> None:
    rows = zip(images.names, images.sizes.tolist(), images.digests.tolist(), strict=True)
    values = ((name, state, *size, digest, batch) for name, size, digest in rows)
    db.executemany("REPLACE INTO states VALUES (?, ?, ?, ?, ?, ?, NULL, NULL)", values)


def _set_pixels(db: sqlite3.Connection, checksums: Mapping[str, int]) -> None:
    db.executemany("REPLACE INTO pixels VALUES (?, ?)", checksums.items())


def _state(verdict: Verdict) -> str:
    return "empty" if verdict.entry == [] else verdict.state


def _outcome(verdict: Verdict, standing: Standing | None, history: list[str]) -> str:
    """What an answer does to an image. Neither a skip nor an answer that was superseded takes a label away."""
    if standing is None or standing.state not in ANSWERED:
        return "unchanged" if standing and standing.state == verdict.state else _state(verdict)
    new, entries = verdict.entry, map(json.loads, history)
    same = [new == old if new is None or old is None else same_labels(new, old) for old in entries]
    if verdict.state == "skipped" or same[-1]:
        return "unchanged"
    if not (verdict.time and standing.time) or verdict.time > standing.time:
        return "corrected"
    return "outdated" if verdict.time < standing.time or any(same) else "corrected"


def _classes(db: sqlite3.Connection) -> list[str]:
    return json.loads(db.execute("SELECT value FROM setup WHERE name = 'classes'").fetchone()[0])


def _add_classes(db: sqlite3.Connection, names: Sequence[str]) -> None:
    classes = list(dict.fromkeys([*_classes(db), *names]))
    db.execute("UPDATE setup SET value = ? WHERE name = 'classes'", [json.dumps(classes)])


def _hold_out(db: sqlite3.Connection, share: float | None) -> None:
    """The draw is a hash of each image's name. −1 marks a checkpoint's own labels, which count on neither side."""
    undecided = "SELECT image FROM states WHERE held_out IS NULL AND state IN ('labelled', 'empty')"
    new = sorted((image for (image,) in db.execute(undecided)), key=lambda name: hashlib.sha1(name.encode()).digest())
    decided, held = db.execute("SELECT COUNT(*), TOTAL(held_out) FROM states WHERE held_out >= 0").fetchone()
    wanted = int((share or 0) * (decided + len(new)) + 1e-9) - held
    marks = [(-1 if share is None else int(at < wanted), image) for at, image in enumerate(new)]
    db.executemany("UPDATE states SET held_out = ? WHERE image = ?", marks)
