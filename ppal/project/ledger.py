"""A project's ledger: a run's rounds and picks, with what people as the oracle add to them.

An image that has been sent or labelled has a key: its name at the time, numbered if another image had that name first.
Files are tied to keys by their content alone. An image with no key is in the pool.
"""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from ppal.datasets import Images
from ppal.loop.ledger import Ledger
from ppal.project.holdout import VALIDATION, place_in_splits
from ppal.project.looks import Look
from ppal.project.votes import Vote, verdict
from ppal.strategies import Selection

PROJECT_TABLES = (
    # `name` is where its file was last seen. `state` is sent, released, given (as labelled data) or unreadable.
    # `pixels` and `signature` are its `Look`. `checksums` are those of ledger 2, kept until its file is found.
    "images (key TEXT PRIMARY KEY, name TEXT NOT NULL, width, height, state TEXT NOT NULL, batch, held_out, pixels, "
    "signature, checksums JSON)",
    "contents (digest INTEGER PRIMARY KEY, key TEXT NOT NULL)",  # several, if an image's metadata was edited
    "sent (batch TEXT, name TEXT, key TEXT NOT NULL, PRIMARY KEY (batch, name))",  # by the manifest's names
    "batches (folder TEXT PRIMARY KEY)",
    # Each import or settlement that changed a label, and the classes that came with it.
    "changes (number INTEGER PRIMARY KEY, source TEXT NOT NULL, time TEXT NOT NULL, classes JSON NOT NULL, undone)",
    # An image's last row, of those that were not undone, has the `Vote`s that stand. Nothing is deleted.
    "answers (id INTEGER PRIMARY KEY, key TEXT NOT NULL, change INTEGER, votes JSON NOT NULL)",
    "trainings (number INTEGER PRIMARY KEY, classes JSON NOT NULL, gain JSON, recipe, labels JSON, images, boxes)",
)
_STANDING = "FROM answers LEFT JOIN changes ON change = number WHERE undone IS NULL"


class Standing(NamedTuple):
    """What is known of an image that has a key."""

    name: str
    width: int
    height: int
    state: str  # pending, released or unreadable; or a `Verdict`'s
    batch: str | None
    held_out: int | None  # None until the image has a label
    votes: list[Vote]
    vote: Vote | None  # the one that counts


@dataclass(frozen=True)
class Training:
    """What a round's model is trained on. `labels` has a fingerprint for each image's key."""

    classes: tuple[str, ...]
    recipe: str | None
    labels: dict[str, int]
    images: int = 0
    boxes: int = 0


class ProjectLedger(Ledger):
    _tables = (*Ledger._tables, *PROJECT_TABLES)

    def classes(self) -> tuple[str, ...]:
        """Classes are only ever added at the end, so an earlier model's are the first of them."""
        return tuple(self.setup("classes")["classes"])

    def current_names(self, names: Iterable[str]) -> list[str | None]:
        """What a model's classes are called now. None for one that was dropped."""
        renamed = self.setup("renamed").get("renamed", {})
        return [renamed.get(name, name) for name in names]

    def add_classes(self, names: Sequence[str]) -> None:
        with self._transaction(writes=True) as db:
            _add_classes(db, names)

    def standings(self) -> dict[str, Standing]:
        with self._transaction() as db:
            return _standings(db)

    def entries(self, last_query: int | None = None) -> dict[str, Any]:
        """The label of each image that has one."""
        standings = self.standings().items()
        return {key: one.vote.entry for key, one in standings if one.vote and one.state not in ("skipped", "disputed")}

    def past_votes(self) -> dict[str, list[Vote]]:
        """All that have ever stood, but for those of imports that were undone."""
        past: dict[str, list[Vote]] = defaultdict(list)
        with self._transaction() as db:
            for key, votes in db.execute(f"SELECT key, votes {_STANDING}"):
                past[key] += _votes(votes)
        return past

    # Files

    def contents(self) -> dict[int, str]:
        with self._transaction() as db:
            return dict(db.execute("SELECT * FROM contents"))

    def marks(self, keys: Iterable[str]) -> dict[str, tuple[int | None, Any]]:
        """What else than a digest the files of these images can be told by: their pixels, and ledger 2's checksums."""
        with self._transaction() as db:
            rows = (db.execute("SELECT key, pixels, checksums FROM images WHERE key = ?", [key]) for key in keys)
            return {key: (pixels, json.loads(checksums or "null")) for ((key, pixels, checksums),) in rows}

    def record_files(
        self, names: Mapping[str, str], contents: Mapping[int, str], looks: Mapping[str, Look], holdout: float
    ) -> int:
        """Where images' files are now, and what more is known of them. Returns how many changed their split."""
        with self._transaction(writes=True) as db:
            db.executemany("UPDATE images SET name = ? WHERE key = ?", (pair[::-1] for pair in names.items()))
            db.executemany("INSERT OR IGNORE INTO contents VALUES (?, ?)", contents.items())
            _set_looks(db, looks)
            return _hold_out(db, holdout, redraw=True) if looks else 0

    def record_unreadable(self, images: Images) -> None:
        with self._transaction(writes=True) as db:
            _enrol(db, images, "unreadable")

    # Batches

    def batches(self) -> list[str]:
        """The batches' folders, oldest first."""
        with self._transaction() as db:
            return [folder for (folder,) in db.execute("SELECT folder FROM batches ORDER BY rowid")]

    def sent(self) -> dict[tuple[str, str], str]:
        with self._transaction() as db:
            return {(batch, name): key for batch, name, key in db.execute("SELECT * FROM sent")}

    def record_batch(
        self, folder: str, name: str, query: int, picks: Selection, images: Images, looks: Sequence[Look | None]
    ) -> None:
        with self._transaction(writes=True) as db:
            keys = _enrol(db, images, "sent", folder)
            _set_looks(db, {key: look for key, look in zip(keys, looks, strict=True) if look})
            db.execute("INSERT INTO batches VALUES (?)", [folder])
            db.executemany(
                "INSERT INTO sent VALUES (?, ?, ?)", ((name, *pair) for pair in zip(images.names, keys, strict=True))
            )
            self._add_picks(db, query, replace(picks, image_ids=list(keys)))

    def release(self, batch: str) -> int:
        """Put a batch's unanswered and skipped images back in the pool. Returns how many there were."""
        with self._transaction(writes=True) as db:
            own = {key: one for key, one in _standings(db).items() if one.batch == batch}
            keys = [key for key, one in own.items() if one.state in ("pending", "skipped")]
            db.executemany("UPDATE images SET state = 'released' WHERE key = ?", zip(keys))
            _add_votes(db, None, {key: [] for key in keys if own[key].votes})
        return len(keys)

    # Labels

    def record_given(
        self,
        images: Images,
        votes: Sequence[Vote],
        looks: Sequence[Look | None],
        holdout: float | None,
        validation: Sequence[bool],
    ) -> None:
        """Labels from before the project. With no `holdout` they are a checkpoint's own, and are never held out.

        Those that `validation` marks are the user's validation set.
        """
        with self._transaction(writes=True) as db:
            keys, by_key = _enrol(db, images, "given"), defaultdict(list)
            for key, vote in zip(keys, votes, strict=True):
                by_key[key].append(vote)
            _add_votes(db, None, by_key)
            fixed = ((VALIDATION, key) for key, marked in zip(keys, validation, strict=True) if marked)
            db.executemany("UPDATE images SET held_out = ? WHERE key = ?", fixed)
            _set_looks(db, {key: look for key, look in zip(keys, looks, strict=True) if look})
            _hold_out(db, holdout)

    def record_change(
        self, source: str, changed: Mapping[str, list[Vote]], refreshed: Mapping[str, list[Vote]], holdout: float
    ) -> int:
        """New votes, all or none. Those `refreshed` say what they said. Returns how many left the held-out set."""
        with self._transaction(writes=True) as db:
            last = dict(db.execute(f"SELECT key, MAX(id) {_STANDING} GROUP BY key"))
            rows = ((_text(votes), last[key]) for key, votes in refreshed.items())
            db.executemany("UPDATE answers SET votes = ? WHERE id = ?", rows)
            if not changed:
                return 0
            new = _add_classes(db, [box[0] for votes in changed.values() for one in votes for box in one.entry or ()])
            now = datetime.now(UTC).isoformat(timespec="seconds")
            change = db.execute("INSERT INTO changes VALUES (NULL, ?, ?, ?, NULL)", [source, now, json.dumps(new)])
            _add_votes(db, change.lastrowid, changed)
            return _hold_out(db, holdout)

    def undo(self) -> tuple[str, int] | None:
        """Take back the last change, and the classes that only it brought. Returns its source and its size."""
        with self._transaction(writes=True) as db:
            last = "SELECT number, source, classes FROM changes WHERE undone IS NULL ORDER BY number DESC"
            if not (found := db.execute(last).fetchone()):
                return None
            number, source, added = found
            db.execute("UPDATE changes SET undone = 1 WHERE number = ?", [number])
            classes, added = _classes(db), json.loads(added)
            trained = {name for (text,) in db.execute("SELECT classes FROM trainings") for name in json.loads(text)}
            while classes[-1] in added and classes[-1] not in trained:
                classes.pop()
            self._set_setup(db, {"classes": classes})
            return source, db.execute("SELECT COUNT(*) FROM answers WHERE change = ?", [number]).fetchone()[0]

    # Models

    def trainings(self) -> list[tuple[str, ...]]:
        """The classes of each finished round's model."""
        with self._transaction() as db:
            rows = db.execute("SELECT classes FROM trainings JOIN rounds USING (number) ORDER BY number")
            return [tuple(json.loads(classes)) for (classes,) in rows]

    def training(self, number: int) -> Training | None:
        """What round `number` was begun with. Round −1 is a given checkpoint's."""
        with self._transaction() as db:
            columns = "classes, recipe, labels, images, boxes"
            row = db.execute(f"SELECT {columns} FROM trainings WHERE number = ?", [number]).fetchone()
        return row and Training(tuple(json.loads(row[0])), row[1], json.loads(row[2]), *row[3:])

    def begin_training(self, number: int, training: Training) -> None:
        with self._transaction() as db:
            values = json.dumps(training.classes), training.recipe, json.dumps(training.labels)
            sizes = training.images, training.boxes
            db.execute("REPLACE INTO trainings VALUES (?, ?, NULL, ?, ?, ?, ?)", [number, *values, *sizes])

    def record_gain(self, number: int, gain: Mapping[str, Any] | None) -> None:
        with self._transaction() as db:
            db.execute("UPDATE trainings SET gain = ? WHERE number = ?", [json.dumps(gain), number])

    def gain(self, number: int) -> dict[str, Any] | None:
        with self._transaction() as db:
            row = db.execute("SELECT gain FROM trainings WHERE number = ?", [number]).fetchone()
        return json.loads(row[0]) if row and row[0] else None

    @staticmethod
    def _unknown(db: sqlite3.Connection) -> set[str]:
        return {key for key, one in _standings(db).items() if one.state == "unknown"}

    @staticmethod
    def _sizes(db: sqlite3.Connection, number: int) -> tuple[int, int]:
        return db.execute("SELECT images, boxes FROM trainings WHERE number = ?", [number]).fetchone()


def _votes(text: str) -> list[Vote]:
    return [Vote(**one) for one in json.loads(text)]


def _text(votes: Iterable[Vote]) -> str:
    return json.dumps([vars(vote) for vote in votes])


def _add_votes(db: sqlite3.Connection, change: int | None, votes: Mapping[str, list[Vote]]) -> None:
    db.executemany(
        "INSERT INTO answers VALUES (NULL, ?, ?, ?)", ((key, change, _text(one)) for key, one in votes.items())
    )


def _standings(db: sqlite3.Connection) -> dict[str, Standing]:
    last, standings = dict(db.execute(f"SELECT key, votes {_STANDING} ORDER BY id")), {}
    rows = db.execute("SELECT key, name, width, height, state, batch, held_out FROM images ORDER BY key")
    for key, name, width, height, state, batch, held_out in rows:
        votes = _votes(last.get(key, "[]"))
        state, vote = verdict(votes) if votes else ("pending" if state == "sent" else state, None)
        standings[key] = Standing(name, width, height, state, batch, held_out, votes, vote)
    return standings


def _enrol(db: sqlite3.Connection, images: Images, state: str, batch: str | None = None) -> list[str]:
    """The key of each image, which is made if its content has none."""
    keys = []
    for name, size, digest in zip(images.names, images.sizes.tolist(), images.digests.tolist(), strict=True):
        (key,) = db.execute("SELECT key FROM contents WHERE digest = ?", [digest]).fetchone() or [None]
        if key is None:
            tries = (name if number == 1 else f"{name} ({number})" for number in count(1))
            key = next(one for one in tries if not db.execute("SELECT 1 FROM images WHERE key = ?", [one]).fetchone())
            db.execute(
                "INSERT INTO images (key, name, width, height, state) VALUES (?, ?, ?, ?, '')", [key, name, *size]
            )
            db.execute("INSERT INTO contents VALUES (?, ?)", [digest, key])
        db.execute("UPDATE images SET state = ?, batch = ? WHERE key = ?", [state, batch, key])
        keys.append(key)
    return keys


def _set_looks(db: sqlite3.Connection, looks: Mapping[str, Look]) -> None:
    rows = ((look.pixels, look.signature.tobytes(), key) for key, look in looks.items())
    db.executemany("UPDATE images SET pixels = ?, signature = ?, checksums = NULL WHERE key = ?", rows)


def _classes(db: sqlite3.Connection) -> list[str]:
    return json.loads(db.execute("SELECT value FROM setup WHERE name = 'classes'").fetchone()[0])


def _add_classes(db: sqlite3.Connection, names: Sequence[str]) -> list[str]:
    """Returns those that are new."""
    old = _classes(db)
    classes = list(dict.fromkeys([*old, *names]))
    db.execute("UPDATE setup SET value = ? WHERE name = 'classes'", [json.dumps(classes)])
    return classes[len(old) :]


def _hold_out(db: sqlite3.Connection, share: float | None, redraw: bool = False) -> int:
    """Give each newly labelled image its side. Returns how many others changed theirs, to keep a group whole."""
    labelled = {key for key, one in _standings(db).items() if one.state in ("labelled", "empty", "disputed")}
    everything = db.execute("SELECT key, held_out, signature FROM images ORDER BY key")
    rows = [row for row in everything if row[1] != VALIDATION and (row[1] is not None or row[0] in labelled)]
    sides = {key: side for key, side, _ in rows}
    signatures = [np.frombuffer(blob, np.float16) if blob else None for *_, blob in rows]
    placed, narrowed = place_in_splits(sides, signatures, share, redraw)
    db.executemany("UPDATE images SET held_out = ? WHERE key = ?", (pair[::-1] for pair in placed.items()))
    Ledger._set_setup(db, {"all_alike": narrowed})
    return sum(sides[key] is not None for key in placed)
