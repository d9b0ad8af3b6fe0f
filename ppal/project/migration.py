"""Opening a project of format 1, which has ledger 2. That knew images by name, and kept one answer for each.

No file is read here. Each image keeps its old checksums, by which the first survey that finds its file ties the two.
"""

import json
import sqlite3
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from ppal.labeling.batch import MANIFEST
from ppal.loop.ledger import FORMAT_VERSION
from ppal.project.fingerprints import label_print
from ppal.project.ledger import ProjectLedger
from ppal.project.tables import PROJECT_TABLES
from ppal.project.votes import Vote, looked_for


class ReleasedLedger(ProjectLedger):
    def migrate(self, task: str, checkpoint_classes: list[str] | None) -> list[str]:
        """One transaction. Returns the names of the labelled images outside the image folder. The old labels stay."""
        with self._transaction(writes=True) as db:
            if db.execute("PRAGMA user_version").fetchone()[0] == FORMAT_VERSION:
                return _outside(db)
            states = {row[0]: row[1:] for row in db.execute("SELECT * FROM states")}
            trainings = db.execute("SELECT * FROM trainings ORDER BY number").fetchall()
            pixels, manifests = dict(db.execute("SELECT * FROM pixels")), self._manifests(db)
            for table in ("files", "states", "pixels", "trainings", "imports"):
                db.execute(f"DROP TABLE {table}")
            for table in PROJECT_TABLES:
                db.execute(f"CREATE TABLE IF NOT EXISTS {table}")

            history = defaultdict(list)
            for name, query, entry in db.execute("SELECT image, query, boxes FROM labels ORDER BY id"):
                history[name].append((query, json.loads(entry)))
            _keep_sent(db, manifests, states)
            (classes,) = db.execute("SELECT value FROM setup WHERE name = 'classes'").fetchone()
            first_classes = next((one["classes"] for one in manifests.values()), json.loads(classes))
            votes: dict[str, list[tuple[int, Vote]]] = {}
            for name, (state, width, height, tail, batch, held_out, time) in states.items():
                if state == "unreadable":  # that may have been a passing failure, so it is tried again
                    continue
                kind = state if state == "released" else "sent" if batch else "given"
                checksums = json.dumps([tail, pixels.get(name)])
                row = name, name, width, height, kind, batch, held_out, checksums
                db.execute("INSERT INTO images VALUES (?, ?, ?, ?, ?, ?, ?, NULL, NULL, ?)", row)
                offered = manifests[batch]["classes"] if batch in manifests else first_classes
                votes[name] = _votes(state, history[name], offered if task == "detection" else None, time)
                rows = ((name, json.dumps([vars(vote)])) for _, vote in votes[name])
                db.executemany("INSERT INTO answers VALUES (NULL, ?, NULL, ?)", rows)

            given = [(-1, json.dumps(checkpoint_classes), None)] if checkpoint_classes else []
            for number, names, gain in (*given, *trainings):
                _keep_training(db, number, names, gain, votes, history, states)
            db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            return _outside(db)

    def _manifests(self, db: sqlite3.Connection) -> dict[str, Any]:
        manifests = {}
        for (folder,) in db.execute("SELECT folder FROM batches ORDER BY rowid"):
            with suppress(OSError, ValueError):  # the batch's folder was cleared away
                manifests[folder] = json.loads(Path(self.path.parent, "batches", folder, MANIFEST).read_bytes())
        return manifests


def _outside(db: sqlite3.Connection) -> list[str]:
    return [name for (name,) in db.execute("SELECT key FROM images WHERE key LIKE '../%'")]


def _keep_sent(db: sqlite3.Connection, manifests: dict[str, Any], states: dict[str, Any]) -> None:
    """An answer counts for an image as it was last sent. One that was released can still be answered."""
    last = {image["name"]: (folder, image) for folder, one in manifests.items() for image in one["images"]}
    for name, (folder, image) in last.items():
        if states.get(name, ["unreadable"])[0] == "unreadable":
            states[name] = "released", *image["size"], image["digest"], folder, None, None
    for manifest in manifests.values():
        names = [one["name"] for one in manifest["images"] if one["digest"] == last[one["name"]][1]["digest"]]
        db.executemany("INSERT INTO sent VALUES (?, ?, ?)", ((manifest["name"], name, name) for name in names))


def _votes(
    state: str, history: list[tuple[int, Any]], offered: list[str] | None, time: str | None
) -> list[tuple[int, Vote]]:
    """An image's answers, oldest first, each with the first round that could train on it."""
    if state == "skipped":
        return [(0, Vote("skipped", time=time))]
    votes = []
    for at, (query, entry) in enumerate(history if state in ("labelled", "empty", "unknown") else [], 1):
        classes = None if offered is None or entry is None else looked_for(offered, entry)
        kind = "unknown" if entry is None else "labelled"
        votes.append((query, Vote(kind, entry, classes, time=time if at == len(history) else None)))
    return votes


def _keep_training(
    db: sqlite3.Connection,
    number: int,
    classes: str,
    gain: str | None,
    votes: dict[str, list[tuple[int, Vote]]],
    history: dict[str, list[tuple[int, Any]]],
    states: dict[str, Any],
) -> None:
    """Its recipe is not recorded; the model's own file has that."""
    held_out = {name for name, row in states.items() if row[5] == 1}
    seen = {
        name: vote for name, own in votes.items() for query, vote in own if query <= number and name not in held_out
    }
    labels = {name: label_print(vote) for name, vote in seen.items() if vote.state != "skipped"}
    entries = {
        name: entry for name, own in history.items() for query, entry in own if query <= number and name not in held_out
    }
    sizes = len(entries), sum(len(entry or ()) for entry in entries.values())
    db.execute(
        "INSERT INTO trainings VALUES (?, ?, ?, NULL, ?, ?, ?)", [number, classes, gain, json.dumps(labels), *sizes]
    )
