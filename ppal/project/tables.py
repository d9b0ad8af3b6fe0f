"""A project's tables in the ledger, and the steps that `ProjectLedger`'s transactions are made of."""

import json
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count
from typing import NamedTuple

import numpy as np

from ppal.datasets import Images
from ppal.loop.ledger import Ledger
from ppal.project.holdout import VALIDATION, place_in_splits
from ppal.project.looks import Look
from ppal.project.renames import ClassNames
from ppal.project.votes import Vote, verdict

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
STANDING = "FROM answers LEFT JOIN changes ON change = number WHERE undone IS NULL"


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


def votes_from(text: str) -> list[Vote]:
    return [Vote(**one) for one in json.loads(text)]


def votes_text(votes: Iterable[Vote]) -> str:
    return json.dumps([vars(vote) for vote in votes])


def add_votes(db: sqlite3.Connection, change: int | None, votes: Mapping[str, list[Vote]]) -> None:
    now = _now()
    for key, own in votes.items():
        dated = (replace(vote, received=now) if vote.author and not vote.received else vote for vote in own)
        db.execute("INSERT INTO answers VALUES (NULL, ?, ?, ?)", [key, change, votes_text(dated)])


def read_standings(db: sqlite3.Connection) -> dict[str, Standing]:
    last, standings = dict(db.execute(f"SELECT key, votes {STANDING} ORDER BY id")), {}
    rows = db.execute("SELECT key, name, width, height, state, batch, held_out FROM images ORDER BY key")
    for key, name, width, height, state, batch, held_out in rows:
        votes = votes_from(last.get(key, "[]"))
        state, vote = verdict(votes) if votes else ("pending" if state == "sent" else state, None)
        standings[key] = Standing(name, width, height, state, batch, held_out, votes, vote)
    return standings


def enrol(db: sqlite3.Connection, images: Images, state: str | None, batch: str | None = None) -> list[str]:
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


def set_looks(db: sqlite3.Connection, looks: Mapping[str, Look]) -> None:
    rows = ((look.pixels, look.signature.tobytes(), key) for key, look in looks.items())
    db.executemany("UPDATE images SET pixels = ?, signature = ?, checksums = NULL WHERE key = ?", rows)


def read_class_names(db: sqlite3.Connection) -> ClassNames:
    stored = dict(db.execute("SELECT name, value FROM setup WHERE name IN ('classes', 'renamed')"))
    return ClassNames(json.loads(stored["classes"]), json.loads(stored.get("renamed", "{}")))


def add_classes(db: sqlite3.Connection, names: Sequence[str]) -> list[str]:
    """Returns those that are new."""
    old = read_class_names(db)
    new = old.adding(names)
    if new != old:
        Ledger._set_setup(db, new._asdict())
    return new.classes[len(old.classes) :]


def add_batch(db: sqlite3.Connection, folder: str, name: str, images: Images, keys: Sequence[str]) -> None:
    db.execute("INSERT INTO batches VALUES (?)", [folder])
    db.executemany(
        "INSERT INTO sent VALUES (?, ?, ?)", ((name, *pair) for pair in zip(images.names, keys, strict=True))
    )


def add_change(db: sqlite3.Connection, source: str, classes: object, votes: Mapping[str, list[Vote]]) -> None:
    change = db.execute("INSERT INTO changes VALUES (NULL, ?, ?, ?, NULL)", [source, _now(), json.dumps(classes)])
    add_votes(db, change.lastrowid, votes)


def count_made(db: sqlite3.Connection) -> int:
    return db.execute("SELECT (SELECT COUNT(*) FROM batches) + (SELECT COUNT(*) FROM trainings)").fetchone()[0]


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def hold_out(db: sqlite3.Connection, share: float | None, redraw: bool = False) -> int:
    """Give each newly labelled image its side. Returns how many others changed theirs, to keep a group whole."""
    labelled = {key for key, one in read_standings(db).items() if one.state in ("labelled", "empty", "disputed")}
    everything = db.execute("SELECT key, held_out, signature FROM images ORDER BY key")
    rows = [row for row in everything if row[1] != VALIDATION and (row[1] is not None or row[0] in labelled)]
    sides = {key: side for key, side, _ in rows}
    signatures = [np.frombuffer(blob, np.float16) if blob else None for *_, blob in rows]
    placed, narrowed = place_in_splits(sides, signatures, share, redraw)
    db.executemany("UPDATE images SET held_out = ? WHERE key = ?", (pair[::-1] for pair in placed.items()))
    Ledger._set_setup(db, {"all_alike": narrowed})
    return sum(sides[key] is not None for key in placed)
