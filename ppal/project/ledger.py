"""A project's ledger: a run's rounds and picks, with what people as the oracle add to them.

An image that has been sent or labelled has a key: its name at the time, numbered if another image had that name first.
Files are tied to keys by their content alone. An image with no key is in the pool.
"""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ppal.arrays import Floats
from ppal.datasets import Images
from ppal.datasets.groups import SIGNATURE_WIDTH
from ppal.loop.ledger import Ledger
from ppal.project import tables
from ppal.project.holdout import VALIDATION
from ppal.project.looks import Look
from ppal.project.renames import ClassNames, Renames, current
from ppal.project.tables import PROJECT_TABLES, Standing
from ppal.project.trainings import Training, TrainingLedger
from ppal.project.votes import Vote
from ppal.strategies import Selection

__all__ = ["ProjectLedger", "Standing", "Training"]


class ProjectLedger(TrainingLedger):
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
            return tables.read_class_names(db)

    def add_classes(self, names: Sequence[str]) -> None:
        with self._transaction(writes=True) as db:
            tables.add_classes(db, names)

    def standings(self) -> dict[str, Standing]:
        with self._transaction() as db:
            return tables.read_standings(db)

    def entries(self, last_query: int | None = None) -> dict[str, Any]:
        """The label of each image that has one."""
        standings = self.standings().items()
        return {key: one.vote.entry for key, one in standings if one.vote and one.state not in ("skipped", "disputed")}

    def past_votes(self, task: str) -> dict[str, list[Vote]]:
        """All that have ever stood, but for those of imports that were undone."""
        past: dict[str, list[Vote]] = defaultdict(list)
        with self._transaction() as db:
            renamed = tables.read_class_names(db).renamed
            for key, votes in db.execute(f"SELECT key, votes {tables.STANDING}"):
                past[key] += [vote.renamed(renamed, task) if renamed else vote for vote in tables.votes_from(votes)]
        return past

    def histories(self) -> dict[str, list[dict[str, Any]]]:
        """For each image, what changed its answers and when, oldest first, with the answers that stood after it."""
        steps, joined = defaultdict(list), "answers LEFT JOIN changes ON change = number"
        with self._transaction() as db:
            for key, source, time, undone, text in db.execute(
                f"SELECT key, source, time, undone, votes FROM {joined} ORDER BY id"
            ):
                source = source or ("the project's start" if tables.votes_from(text) else "the release of its batch")
                steps[key].append(
                    {"change": source, "time": time, "undone": bool(undone), "answers": tables.votes_from(text)}
                )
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
            tables.set_looks(db, looks)
            return tables.hold_out(db, holdout, redraw=True) if looks else 0

    def enrol(self, images: Images, looks: Sequence[Look]) -> None:
        """Give keys to images that have none. They are in the pool, or nowhere, until they have a label."""
        with self._transaction(writes=True) as db:
            tables.set_looks(db, dict(zip(tables.enrol(db, images, None), looks, strict=True)))

    def signatures(self, keys: Iterable[str]) -> Floats:
        with self._transaction() as db:
            blobs = dict(db.execute("SELECT key, signature FROM images WHERE signature IS NOT NULL"))
        return np.frombuffer(b"".join(blobs.get(key, b"") for key in keys), np.float16).reshape(-1, SIGNATURE_WIDTH)

    def record_unreadable(self, images: Images) -> None:
        with self._transaction(writes=True) as db:
            tables.enrol(db, images, "unreadable")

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
            keys = tables.enrol(db, images, "sent", folder)
            tables.set_looks(db, {key: look for key, look in zip(keys, looks, strict=True) if look})
            tables.add_batch(db, folder, name, images, keys)
            self._add_picks(db, query, replace(picks, image_ids=list(keys)))

    def record_review(self, folder: str, name: str, images: Images) -> None:
        """The images keep their labels, their split and their first batch."""
        with self._transaction(writes=True) as db:
            tables.add_batch(db, folder, name, images, keys := tables.enrol(db, images, None))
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
            own = {key: one for key, one in tables.read_standings(db).items() if one.batch == batch}
            keys = [key for key, one in own.items() if one.state in ("pending", "skipped")]
            db.executemany("UPDATE images SET state = 'released' WHERE key = ?", zip(keys))
            tables.add_votes(db, None, {key: [] for key in keys if own[key].votes})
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
            keys, by_key = tables.enrol(db, images, "given"), defaultdict(list)
            for key, vote in zip(keys, votes, strict=True):
                by_key[key].append(vote)
            tables.add_votes(db, None, by_key)
            fixed = ((VALIDATION, key) for key, marked in zip(keys, validation, strict=True) if marked)
            db.executemany("UPDATE images SET held_out = ? WHERE key = ?", fixed)
            tables.set_looks(db, {key: look for key, look in zip(keys, looks, strict=True) if look})
            tables.hold_out(db, holdout)

    def record_change(
        self, source: str, changed: Mapping[str, list[Vote]], refreshed: Mapping[str, list[Vote]], holdout: float
    ) -> int:
        """New votes, all or none. Those `refreshed` say what they said. Returns how many left the held-out set."""
        with self._transaction(writes=True) as db:
            last = dict(db.execute(f"SELECT key, MAX(id) {tables.STANDING} GROUP BY key"))
            rows = ((tables.votes_text(votes), last[key]) for key, votes in refreshed.items())
            db.executemany("UPDATE answers SET votes = ? WHERE id = ?", rows)
            if not changed:
                return 0
            new = tables.add_classes(
                db, [box[0] for votes in changed.values() for one in votes for box in one.entry or ()]
            )
            tables.add_change(db, source, {"added": new}, changed)
            return tables.hold_out(db, holdout)

    def record_renames(self, source: str, renames: Renames, task: str, holdout: float) -> int:
        """Every answer that stands is written anew under the new names. Returns how many images' answers differ."""
        with self._transaction(writes=True) as db:
            before, standings = tables.read_class_names(db), tables.read_standings(db)
            self._set_setup(db, before.changing(renames)._asdict())
            after = {key: [vote.renamed(renames, task) for vote in one.votes] for key, one in standings.items()}
            changed = {key: votes for key, votes in after.items() if votes != standings[key].votes}
            tables.add_change(
                db, source, {"renames": dict(renames), "before": before, "made": tables.count_made(db)}, changed
            )
            tables.hold_out(db, holdout)
            return len(changed)

    def undo(self, classes_too: bool = True) -> tuple[str, int] | None:
        """Take back the last change, and the classes that only it brought. Returns its source and its size.

        None if there is none, or if it is a change of classes and not `classes_too`.
        """
        with self._transaction(writes=True) as db:
            last = "SELECT number, source, classes FROM changes WHERE undone IS NULL ORDER BY number DESC"
            if not (found := db.execute(last).fetchone()):
                return None
            number, source, about, names = found[0], found[1], json.loads(found[2]), tables.read_class_names(db)
            if "renames" in about:
                if not classes_too:
                    return None
                names = names.restoring(
                    ClassNames(*about["before"]), about["renames"], tables.count_made(db) > about["made"]
                )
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

    @staticmethod
    def _unknown(db: sqlite3.Connection) -> set[str]:
        return {key for key, one in tables.read_standings(db).items() if one.state == "unknown"}
