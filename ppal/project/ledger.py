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
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ppal.arrays import Floats
from ppal.datasets import Images
from ppal.datasets.groups import SIGNATURE_WIDTH
from ppal.loop.ledger import Ledger
from ppal.project.holdout import VALIDATION, place_in_splits
from ppal.project.looks import Look
from ppal.project.renames import ClassNames, Renames, current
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
    "reviews (folder TEXT, batch TEXT, key TEXT, waiting NOT NULL, PRIMARY KEY (batch, key))",
    # Each import, settlement or change of classes. `classes` has those that it `added`, or else its `renames`, the
    # names `before` it, and how many batches and models had been `made`.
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
        """New classes come at the end. `current_names` finds an earlier model's among them."""
        return tuple(self.setup("classes")["classes"])

    def current_names(self, names: Iterable[str]) -> list[str | None]:
        """What a model's classes are called now. None for one that was dropped."""
        renamed = self.setup("renamed").get("renamed", {})
        return [renamed.get(name, name) for name in names]

    def class_names(self) -> ClassNames:
        with self._transaction() as db:
            return _class_names(db)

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

    def past_votes(self, task: str) -> dict[str, list[Vote]]:
        """All that have ever stood, but for those of imports that were undone."""
        past: dict[str, list[Vote]] = defaultdict(list)
        with self._transaction() as db:
            renamed = _class_names(db).renamed
            for key, votes in db.execute(f"SELECT key, votes {_STANDING}"):
                past[key] += [vote.renamed(renamed, task) if renamed else vote for vote in _votes(votes)]
        return past

    def histories(self) -> dict[str, list[dict[str, Any]]]:
        """For each image, what changed its answers and when, oldest first, with the answers that stood after it."""
        steps, joined = defaultdict(list), "answers LEFT JOIN changes ON change = number"
        with self._transaction() as db:
            for key, source, time, undone, text in db.execute(
                f"SELECT key, source, time, undone, votes FROM {joined} ORDER BY id"
            ):
                source = source or ("the project's start" if _votes(text) else "the release of its batch")
                steps[key].append({"change": source, "time": time, "undone": bool(undone), "answers": _votes(text)})
        return steps

    def copy_to(self, folder: Path) -> ProjectLedger:
        with self._transaction() as db:
            (folder / self.path.name).write_bytes(db.serialize())
        return ProjectLedger(folder)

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

    def enrol(self, images: Images, looks: Sequence[Look]) -> None:
        """Give keys to images that have none. They are in the pool, or nowhere, until they have a label."""
        with self._transaction(writes=True) as db:
            _set_looks(db, dict(zip(_enrol(db, images, None), looks, strict=True)))

    def signatures(self, keys: Iterable[str]) -> Floats:
        with self._transaction() as db:
            blobs = dict(db.execute("SELECT key, signature FROM images WHERE signature IS NOT NULL"))
        return np.frombuffer(b"".join(blobs.get(key, b"") for key in keys), np.float16).reshape(-1, SIGNATURE_WIDTH)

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
            _add_batch(db, folder, name, images, keys)
            self._add_picks(db, query, replace(picks, image_ids=list(keys)))

    def record_review(self, folder: str, name: str, images: Images) -> None:
        """The images keep their labels, their split and their first batch."""
        with self._transaction(writes=True) as db:
            _add_batch(db, folder, name, images, keys := _enrol(db, images, None))
            db.executemany("INSERT INTO reviews VALUES (?, ?, ?, 1)", ((folder, name, key) for key in keys))

    def reviews(self) -> dict[str, dict[str, bool]]:
        """For each review's folder, whether each of its images still waits for an answer."""
        found: dict[str, dict[str, bool]] = defaultdict(dict)
        with self._transaction() as db:
            for folder, key, waiting in db.execute("SELECT folder, key, waiting FROM reviews"):
                found[folder][key] = bool(waiting)
        return dict(found)

    def record_reviewed(self, answered: Iterable[tuple[str, str]]) -> None:
        """Each is a batch's name and a key."""
        with self._transaction(writes=True) as db:
            db.executemany("UPDATE reviews SET waiting = 0 WHERE batch = ? AND key = ?", answered)

    def keys_in(self, folder: str) -> set[str]:
        """The images of a review, or those that were last sent in this batch."""
        with self._transaction() as db:
            query = "SELECT key FROM images WHERE batch = :folder UNION SELECT key FROM reviews WHERE folder = :folder"
            return {key for (key,) in db.execute(query, {"folder": folder})}

    def release(self, batch: str) -> int:
        """Put a batch's unanswered and skipped images back in the pool, or end a review. Returns how many go back."""
        with self._transaction(writes=True) as db:
            db.execute("UPDATE reviews SET waiting = 0 WHERE folder = ?", [batch])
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
            _add_change(db, source, {"added": new}, changed)
            return _hold_out(db, holdout)

    def record_renames(self, source: str, renames: Renames, task: str, holdout: float) -> int:
        """Every answer that stands is written anew under the new names. Returns how many images' answers differ."""
        with self._transaction(writes=True) as db:
            before, standings = _class_names(db), _standings(db)
            self._set_setup(db, before.changing(renames)._asdict())
            after = {key: [vote.renamed(renames, task) for vote in one.votes] for key, one in standings.items()}
            changed = {key: votes for key, votes in after.items() if votes != standings[key].votes}
            _add_change(db, source, {"renames": dict(renames), "before": before, "made": _made(db)}, changed)
            _hold_out(db, holdout)
            return len(changed)

    def undo(self, classes_too: bool = True) -> tuple[str, int] | None:
        """Take back the last change, and the classes that only it brought. Returns its source and its size.

        None if there is none, or if it is a change of classes and not `classes_too`.
        """
        with self._transaction(writes=True) as db:
            last = "SELECT number, source, classes FROM changes WHERE undone IS NULL ORDER BY number DESC"
            if not (found := db.execute(last).fetchone()):
                return None
            number, source, about, names = found[0], found[1], json.loads(found[2]), _class_names(db)
            if "renames" in about:
                if not classes_too:
                    return None
                names = names.restoring(ClassNames(*about["before"]), about["renames"], _made(db) > about["made"])
            else:
                trained = [name for (text,) in db.execute("SELECT classes FROM trainings") for name in json.loads(text)]
                unused = set(about["added"]) - set(current(trained, names.renamed))
                classes = [name for name in names.classes if name not in unused]
                names = ClassNames(
                    classes, {old: new if new not in unused else None for old, new in names.renamed.items()}
                )
            db.execute("UPDATE changes SET undone = 1 WHERE number = ?", [number])
            self._set_setup(db, names._asdict())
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
    now = _now()
    for key, own in votes.items():
        dated = (replace(vote, received=now) if vote.author and not vote.received else vote for vote in own)
        db.execute("INSERT INTO answers VALUES (NULL, ?, ?, ?)", [key, change, _text(dated)])


def _standings(db: sqlite3.Connection) -> dict[str, Standing]:
    last, standings = dict(db.execute(f"SELECT key, votes {_STANDING} ORDER BY id")), {}
    rows = db.execute("SELECT key, name, width, height, state, batch, held_out FROM images ORDER BY key")
    for key, name, width, height, state, batch, held_out in rows:
        votes = _votes(last.get(key, "[]"))
        state, vote = verdict(votes) if votes else ("pending" if state == "sent" else state, None)
        standings[key] = Standing(name, width, height, state, batch, held_out, votes, vote)
    return standings


def _enrol(db: sqlite3.Connection, images: Images, state: str | None, batch: str | None = None) -> list[str]:
    """The key of each image, which is made if its content has none. With no `state`, each keeps its own."""
    keys = []
    for name, size, digest in zip(images.names, images.sizes.tolist(), images.digests.tolist(), strict=True):
        (key,) = db.execute("SELECT key FROM contents WHERE digest = ?", [digest]).fetchone() or [None]
        if key is None:
            tries = (name if number == 1 else f"{name} ({number})" for number in count(1))
            key = next(one for one in tries if not db.execute("SELECT 1 FROM images WHERE key = ?", [one]).fetchone())
            db.execute(
                "INSERT INTO images (key, name, width, height, state) VALUES (?, ?, ?, ?, 'released')",
                [key, name, *size],
            )
            db.execute("INSERT INTO contents VALUES (?, ?)", [digest, key])
        if state:
            db.execute("UPDATE images SET state = ?, batch = ? WHERE key = ?", [state, batch, key])
        keys.append(key)
    return keys


def _set_looks(db: sqlite3.Connection, looks: Mapping[str, Look]) -> None:
    rows = ((look.pixels, look.signature.tobytes(), key) for key, look in looks.items())
    db.executemany("UPDATE images SET pixels = ?, signature = ?, checksums = NULL WHERE key = ?", rows)


def _class_names(db: sqlite3.Connection) -> ClassNames:
    stored = dict(db.execute("SELECT name, value FROM setup WHERE name IN ('classes', 'renamed')"))
    return ClassNames(json.loads(stored["classes"]), json.loads(stored.get("renamed", "{}")))


def _add_classes(db: sqlite3.Connection, names: Sequence[str]) -> list[str]:
    """Returns those that are new."""
    old = _class_names(db)
    new = old.adding(names)
    if new != old:
        Ledger._set_setup(db, new._asdict())
    return new.classes[len(old.classes) :]


def _add_batch(db: sqlite3.Connection, folder: str, name: str, images: Images, keys: Sequence[str]) -> None:
    db.execute("INSERT INTO batches VALUES (?)", [folder])
    db.executemany(
        "INSERT INTO sent VALUES (?, ?, ?)", ((name, *pair) for pair in zip(images.names, keys, strict=True))
    )


def _add_change(db: sqlite3.Connection, source: str, classes: object, votes: Mapping[str, list[Vote]]) -> None:
    change = db.execute("INSERT INTO changes VALUES (NULL, ?, ?, ?, NULL)", [source, _now(), json.dumps(classes)])
    _add_votes(db, change.lastrowid, votes)


def _made(db: sqlite3.Connection) -> int:
    return db.execute("SELECT (SELECT COUNT(*) FROM batches) + (SELECT COUNT(*) FROM trainings)").fetchone()[0]


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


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
