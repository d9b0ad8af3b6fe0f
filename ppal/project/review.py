"""`ppal project review`: sending labelled images back, with their labels as the pre-annotations."""

import shutil
import uuid
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ppal.errors import PpalError, unknown
from ppal.files import atomic_folder
from ppal.labeling import Batch, write_batch
from ppal.loop.label_json import from_entries, no_labels
from ppal.predictions import Predictions
from ppal.progress import Progress
from ppal.project.folder import Project
from ppal.project.survey import Survey


def review(
    project: Project, images: Sequence[str], label: str | None, batch: str | None, disputed: bool, progress: Progress
) -> tuple[Path, Batch]:
    """A batch of the answered images that meet all the conditions given. A disputed one shows its newest answer."""
    with project.lock(), project.lock_labels():
        ledger, task = project.ledger, project.description.task
        survey, classes = Survey.take(project, progress), ledger.classes()
        wanted = set(survey.keys_of(images) if images else survey.standings)
        if label is not None and label not in classes:
            raise unknown("class", label, classes)
        if batch is not None:
            wanted &= ledger.keys_in(project.batch_named(batch))
        states = ("disputed",) if disputed else ("labelled", "empty", "unknown", "disputed")
        chosen = {
            row: one.vote.entry or []
            for row, (key, one) in enumerate(survey.standings.items())
            if key in wanted and one.vote and one.state in states
            if label is None or any(box[0] == label for vote in one.votes for box in vote.entry or ())
        }
        if not chosen:
            raise PpalError(f"there is no such {'disputed' if disputed else 'labelled'} image to review")
        found = survey.found.take(np.array(list(chosen), np.int64))
        labels = from_entries(found, list(chosen.values()), no_labels(classes, task))
        boxes, scores = labels.boxes if task == "detection" else None, np.ones(len(labels.labels))
        shown = Predictions(found.names, labels.counts, labels.labels, scores, boxes=boxes, num_classes=len(classes))
        name = f"batch-{len(ledger.batches()) + 1:03d}"
        made = Batch(f"{name}-{uuid.uuid4().hex[:8]}", task, classes, found, shown, [{} for _ in chosen])
        shutil.rmtree(folder := project.batch_folder(name), ignore_errors=True)  # what a kill left
        with atomic_folder(folder) as scratch:
            write_batch(made, scratch, project.root)
        ledger.record_review(name, made.name, found)
        return folder, made
