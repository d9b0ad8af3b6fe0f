"""The record of a run, in SQLite: its set-up, its rounds, and every pick with its scores and its labels.

Query 0 is the initial set. Round n trains on queries 0 to n, and its model makes query n + 1.
"""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ppal.arrays import Floats, spans
from ppal.datasets import Dataset, Images
from ppal.errors import PpalError
from ppal.learners import Evaluation
from ppal.strategies import Selection

FORMAT_VERSION = 1
LEDGER_FILE = "ledger.sqlite"

_TABLES = (
    "setup (name TEXT PRIMARY KEY, value JSON NOT NULL)",
    "rounds (number INTEGER PRIMARY KEY, metrics JSON NOT NULL, per_class JSON NOT NULL)",
    "difficulty (round INTEGER PRIMARY KEY, per_class JSON NOT NULL)",
    "timings (round INTEGER, phase TEXT, seconds REAL NOT NULL, PRIMARY KEY (round, phase))",
    "picks (query INTEGER, position INTEGER, image TEXT NOT NULL, scores JSON NOT NULL, PRIMARY KEY (query, position))",
    # Each box is [class, x1, y1, x2, y2, ignored, area]. A class label is one box that is the whole image.
    "labels (id INTEGER PRIMARY KEY, image TEXT NOT NULL, query INTEGER NOT NULL, boxes JSON NOT NULL)",
)


class Ledger:
    """Each method is one transaction, so a kill loses all of a step or none of it."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / LEDGER_FILE

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=60, isolation_level=None)) as db, db:
                db.execute("BEGIN")
                version = db.execute("PRAGMA user_version").fetchone()[0]
                if version > FORMAT_VERSION:
                    raise PpalError(f"{self.path} has ledger format {version}; upgrade ppal to open it")
                if version == 0:
                    for table in _TABLES:
                        db.execute(f"CREATE TABLE {table}")
                    db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                yield db
        except sqlite3.DatabaseError as error:
            raise PpalError(f"cannot use the ledger {self.path}: {error}") from error

    def setup(self) -> dict[str, Any]:
        """What `record_setup` stored; empty in a new ledger."""
        with self._transaction() as db:
            return {name: json.loads(value) for name, value in db.execute("SELECT name, value FROM setup")}

    def record_setup(self, setup: Mapping[str, Any]) -> None:
        with self._transaction() as db:
            db.executemany(
                "INSERT INTO setup VALUES (?, ?)", [(key, json.dumps(value)) for key, value in setup.items()]
            )

    def record_query(self, query: int, picks: Selection, answers: Dataset) -> None:
        scores = {name: column.tolist() for name, column in picks.scores.items()}
        columns = answers.labels, answers.boxes, answers.ignored, answers.areas
        boxes = [
            [answers.classes[label], *box, ignored, area]
            for label, box, ignored, area in zip(*(column.tolist() for column in columns), strict=True)
        ]
        with self._transaction() as db:
            db.executemany(
                "INSERT INTO picks VALUES (?, ?, ?, ?)",
                [
                    (query, at, image, json.dumps({name: column[at] for name, column in scores.items()}))
                    for at, image in enumerate(picks.image_ids)
                ],
            )
            db.executemany(
                "INSERT INTO labels (image, query, boxes) VALUES (?, ?, ?)",
                [
                    (image, query, json.dumps(boxes[span]))
                    for image, span in zip(answers.images.names, spans(answers.counts), strict=True)
                ],
            )

    def labelled(self, pool: Images, classes: tuple[str, ...], task: str, last_query: int) -> Dataset:
        """The labels of queries 0 to `last_query`."""
        with self._transaction() as db:
            rows = db.execute("SELECT image, boxes FROM labels WHERE query <= ? ORDER BY id", [last_query]).fetchall()
        per_image = [json.loads(boxes) for _, boxes in rows]
        numbers = {name: number for number, name in enumerate(classes)}
        table = np.array([[numbers[box[0]], *box[1:]] for boxes in per_image for box in boxes], np.float64).reshape(
            -1, 7
        )
        images = pool.take(pool.named([image for image, _ in rows]))
        counts = np.array([len(boxes) for boxes in per_image], np.int64)
        columns = table[:, 0].astype(np.int64), table[:, 1:5], table[:, 5] > 0, table[:, 6]
        return Dataset(images, classes, counts, *columns, task)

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
                sizes = "SELECT COUNT(*), SUM(json_array_length(boxes)) FROM labels WHERE query <= ?"
                images, boxes = db.execute(sizes, [number]).fetchone()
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
            return {"version": FORMAT_VERSION, "initial": [image for image, _ in picks(0)], "rounds": rounds}
