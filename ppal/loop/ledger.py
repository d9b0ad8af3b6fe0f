"""The record of a run, in SQLite: its set-up, its rounds, and every pick with its scores and its labels.

Query 0 is the initial set. Round n trains on queries 0 to n, and its model makes query n + 1.
"""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from ppal.arrays import Floats
from ppal.datasets import Dataset, Images
from ppal.errors import PpalError
from ppal.files import write_bytes
from ppal.learners import Evaluation
from ppal.loop.label_json import from_entries, to_entries
from ppal.strategies import Selection

FORMAT_VERSION = 3
"""A run's versions 1 and 2 have the same tables, and are read as they are. `ppal.loop.upgrade` takes them up."""

RESULTS_VERSION = 1
LEDGER_FILE = "ledger.sqlite"
RESULTS_FILE = "results.json"
_ALL = 2**31

_TABLES = (
    "setup (name TEXT PRIMARY KEY, value JSON NOT NULL)",
    "rounds (number INTEGER PRIMARY KEY, metrics JSON NOT NULL, per_class JSON NOT NULL)",
    "difficulty (round INTEGER PRIMARY KEY, per_class JSON NOT NULL)",
    "timings (round INTEGER, phase TEXT, seconds REAL NOT NULL, PRIMARY KEY (round, phase))",
    "picks (query INTEGER, position INTEGER, image TEXT NOT NULL, scores JSON NOT NULL, PRIMARY KEY (query, position))",
    # `boxes` is an entry, as `ppal.loop.label_json` describes. An image's last entry is the one that counts.
    "labels (id INTEGER PRIMARY KEY, image TEXT NOT NULL, query INTEGER NOT NULL, boxes JSON NOT NULL)",
)


class Ledger:
    """Each method is one transaction, so a kill loses all of a step or none of it."""

    _tables: tuple[str, ...] = _TABLES

    def __init__(self, folder: Path) -> None:
        self.path = folder / LEDGER_FILE

    @contextmanager
    def _transaction(self, writes: bool = False) -> Iterator[sqlite3.Connection]:
        """With `writes`, one that reads before it writes waits its turn at the start, and cannot fail halfway."""
        try:
            with closing(sqlite3.connect(self.path, timeout=60, isolation_level=None)) as db, db:
                db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                version = db.execute("PRAGMA user_version").fetchone()[0]
                if version > FORMAT_VERSION:
                    raise PpalError(f"{self.path} has ledger format {version}; upgrade ppal to open it")
                if version == 0:
                    for table in self._tables:
                        db.execute(f"CREATE TABLE {table}")
                    db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                yield db
        except sqlite3.DatabaseError as error:
            raise PpalError(f"cannot use the ledger {self.path}: {error}") from error

    def version(self) -> int:
        with self._transaction() as db:
            return db.execute("PRAGMA user_version").fetchone()[0]

    def upgrade(self, setup: Mapping[str, Any], score_again: bool) -> None:
        """Move to today's format, with these parts of the set-up replaced. Scores that are given up are kept there."""
        if score_again:
            setup = {
                **setup,
                "earlier_scores": [
                    one["metrics"] | {"per_class": one["per_class"]} for one in self.results()["rounds"]
                ],
            }
        with self._transaction() as db:
            self._set_setup(db, setup)
            if score_again:
                db.execute("DELETE FROM rounds")
            db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def setup(self, only: str | None = None) -> dict[str, Any]:
        """What `record_setup` stored, or `only` that part of it; empty in a new ledger."""
        with self._transaction() as db:
            rows = db.execute("SELECT name, value FROM setup WHERE name = COALESCE(?, name)", [only])
            return {name: json.loads(value) for name, value in rows}

    def record_setup(self, setup: Mapping[str, Any]) -> None:
        with self._transaction() as db:
            self._set_setup(db, setup)

    @staticmethod
    def _set_setup(db: sqlite3.Connection, setup: Mapping[str, Any]) -> None:
        db.executemany("REPLACE INTO setup VALUES (?, ?)", [(key, json.dumps(one)) for key, one in setup.items()])

    def record_query(self, query: int, picks: Selection, answers: Dataset) -> None:
        """A pick that is not among the answers is unknown."""
        entries = to_entries(answers)
        with self._transaction() as db:
            self._add_picks(db, query, picks)
            self._add_entries(db, query, {str(image): entries.get(str(image)) for image in picks.image_ids})

    @staticmethod
    def _add_picks(db: sqlite3.Connection, query: int, picks: Selection) -> None:
        (before,) = db.execute("SELECT COUNT(*) FROM picks WHERE query = ?", [query]).fetchone()
        rows = enumerate(zip(picks.image_ids, reasons(picks), strict=True), before)
        db.executemany(
            "INSERT INTO picks VALUES (?, ?, ?, ?)", [(query, at, image, json.dumps(why)) for at, (image, why) in rows]
        )

    @staticmethod
    def _add_entries(db: sqlite3.Connection, query: int, entries: Mapping[str, Any]) -> None:
        rows = [(image, query, json.dumps(entry)) for image, entry in entries.items()]
        db.executemany("INSERT INTO labels (image, query, boxes) VALUES (?, ?, ?)", rows)

    def entries(self, last_query: int = _ALL) -> dict[str, Any]:
        """Each image's last answer, of queries 0 to `last_query`."""
        with self._transaction() as db:
            rows = dict(db.execute("SELECT image, boxes FROM labels WHERE query <= ? ORDER BY id", [last_query]))
        return {image: json.loads(entry) for image, entry in rows.items()}

    def labelled(self, pool: Images, like: Dataset, last_query: int) -> tuple[Dataset, list[str]]:
        """The labels of queries 0 to `last_query`, and the images that were answered "unknown"."""
        entries = self.entries(last_query)
        known = {image: entry for image, entry in entries.items() if entry is not None}
        labels = from_entries(pool.take(pool.named(list(known))), list(known.values()), like)
        return labels, [image for image in entries if image not in known]

    def record_round(self, number: int, evaluation: Evaluation) -> None:
        with self._transaction() as db:
            values = number, json.dumps(evaluation.metrics), json.dumps(evaluation.per_class)
            db.execute("INSERT INTO rounds VALUES (?, ?, ?)", values)

    def record_difficulty(self, number: int, classes: tuple[str, ...], difficulty: Floats) -> None:
        with self._transaction() as db:
            text = json.dumps(dict(zip(classes, difficulty.tolist(), strict=True)))
            db.execute("REPLACE INTO difficulty VALUES (?, ?)", [number, text])

    def add_seconds(self, number: int, phase: str, seconds: float) -> None:
        with self._transaction() as db:
            db.execute(
                "INSERT INTO timings VALUES (?, ?, ?) "
                "ON CONFLICT (round, phase) DO UPDATE SET seconds = seconds + excluded.seconds",
                [number, phase, seconds],
            )

    def results(self) -> dict[str, Any]:
        """The content of `results.json`."""
        with self._transaction() as db:

            def picks(query: int) -> list[tuple[str, str]]:
                return db.execute(
                    "SELECT image, scores FROM picks WHERE query = ? ORDER BY position", [query]
                ).fetchall()

            rounds = []
            difficulty = dict(db.execute("SELECT * FROM difficulty"))
            for number, metrics, per_class in db.execute("SELECT * FROM rounds ORDER BY number").fetchall():
                images, boxes = self._sizes(db, number)
                timings = db.execute("SELECT phase, seconds FROM timings WHERE round = ? ORDER BY rowid", [number])
                picked = picks(number + 1)
                rounds.append(
                    {
                        "images": images,
                        "boxes": boxes,
                        "metrics": json.loads(metrics),
                        "per_class": json.loads(per_class),
                        "class_difficulty": json.loads(difficulty.get(number, "null")),
                        "picked": [image for image, _ in picked],
                        "scores": [json.loads(scores) for _, scores in picked],
                        "seconds": {phase: round(seconds, 3) for phase, seconds in timings},
                    }
                )
            initial = [image for image, _ in picks(0)]
            unknown = self._unknown(db)
            protocol = db.execute("SELECT value FROM setup WHERE name = 'open_set'").fetchone()
        if unknown or protocol:
            _add_open_set_figures(rounds, unknown, len(initial), protocol and json.loads(protocol[0])["known_images"])
        return {"version": RESULTS_VERSION, "initial": initial, "rounds": rounds}

    def publish(self) -> dict[str, Any]:
        """Bring `results.json` up to the ledger."""
        results = self.results()
        write_bytes(self.path.parent / RESULTS_FILE, json.dumps(results, indent=1).encode())
        return results

    @staticmethod
    def _unknown(db: sqlite3.Connection) -> set[str]:
        return {image for (image,) in db.execute("SELECT image FROM labels WHERE boxes = 'null'")}

    @staticmethod
    def _sizes(db: sqlite3.Connection, number: int) -> tuple[int, int]:
        """The images that were answered before a round, and their boxes."""
        last = "SELECT MAX(id), boxes FROM labels WHERE query <= ? GROUP BY image"
        return db.execute(f"SELECT COUNT(*), SUM(json_array_length(boxes)) FROM ({last})", [number]).fetchone()


def reasons(picks: Selection) -> list[dict[str, float]]:
    """For each pick, the scores that explain it."""
    scores = {name: column.tolist() for name, column in picks.scores.items()}
    return [{name: column[at] for name, column in scores.items()} for at in range(len(picks))]


def _add_open_set_figures(
    rounds: list[dict[str, Any]], unknown: set[str], found: int, known_images: int | None
) -> None:
    """Precision is the known share of a query, and recall the share of the pool's known images found so far."""
    for one in rounds:
        one["unknown"] = [image for image in one["picked"] if image in unknown]
        if one["picked"]:
            known = len(one["picked"]) - len(one["unknown"])
            found += known
            one["query_precision"] = known / len(one["picked"])
            one |= {"query_recall": found / known_images} if known_images else {}
