"""What each of a project's models was trained on."""

import json
import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ppal.loop.ledger import Ledger


@dataclass(frozen=True)
class Training:
    """What a round's model is trained on. `labels` has a fingerprint for each image's key."""

    classes: tuple[str, ...]
    recipe: str | None
    labels: dict[str, int]
    images: int = 0
    boxes: int = 0


class TrainingLedger(Ledger):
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
    def _sizes(db: sqlite3.Connection, number: int) -> tuple[int, int]:
        return db.execute("SELECT images, boxes FROM trainings WHERE number = ?", [number]).fetchone()
