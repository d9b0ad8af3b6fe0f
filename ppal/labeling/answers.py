"""Reading what annotators did with a batch."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ppal.datasets import Problem, tidy
from ppal.datasets.assemble import likeness, mend
from ppal.datasets.coco import parse_coco
from ppal.datasets.cvat import image_frames
from ppal.datasets.dataset import base_name
from ppal.datasets.documents import parse_json, parse_xml
from ppal.datasets.frames import UNKNOWN, Frame
from ppal.datasets.label_studio import frame_of, is_label_studio, tasks_of, utc
from ppal.datasets.records import Box
from ppal.errors import PpalError, some
from ppal.labeling.batch import MANIFEST, Batch
from ppal.labeling.returns import documents

State = Literal["labelled", "skipped", "pending", "unknown"]
Label = tuple[str, float, float, float, float, bool]  # class, x1, y1, x2, y2, ignored

_ROUNDING = 0.03  # pixels: CVAT writes two decimals, and COCO's far corner is the sum of two such values
_FORMATS = "Label Studio's JSON, CVAT for images 1.1, or CVAT's COCO 1.0"


@dataclass(frozen=True)
class Answer:
    """Confirmed empty is `labelled` with no boxes. A class label is one box that is the whole image."""

    image: str
    state: State
    boxes: list[Label]
    time: str | None  # of the last edit, in UTC, if the tool tells it


@dataclass(frozen=True)
class Answers:
    answers: list[Answer]  # one for each image of each batch that the export touches
    notes: list[Problem]


def read_answers(path: Path, batches: Sequence[Batch], reviewed: bool = False) -> Answers:
    """Read an export of any of `batches`. With `reviewed`, what returns just as it was sent counts as confirmed."""
    if (path / MANIFEST).is_file():
        raise PpalError(f"{path}: this is a batch as it was sent; name the annotation tool's export")
    reader = Reader(batches, reviewed)
    found = {source: reader.add(data, source) for source, data in documents(path)}
    if not any(found.values()):
        raise PpalError(f"{path}: found no export of {_FORMATS}")
    reader.notes += [Problem(source, "", "not an export; passed over") for source, read in found.items() if not read]
    return reader.result(str(path))


class Reader:
    """Gathers the answers in one export, which may have several files. `batches` come oldest first."""

    def __init__(self, batches: Sequence[Batch], reviewed: bool) -> None:
        self.notes: list[Problem] = []
        self._reviewed = reviewed
        rows = [(batch, row) for batch in batches for row in range(len(batch.images))]
        self._by_id = {(batch.name, batch.images.names[row]): (batch, row) for batch, row in rows}
        self._by_stem = {batch.stem(row): (batch, row) for batch, row in rows}
        self._last_sent = {batch.images.names[row]: batch.images.digests[row] for batch, row in rows}
        self._classes = {tidy(name): name for batch in batches for name in batch.classes}
        self._touched: dict[str, Batch] = {}
        self._found: dict[str, list[tuple[tuple[bool, bool, str], Answer]]] = {}
        self._strangers: list[str] = []
        self._untouched = 0

    def add(self, data: bytes, source: str) -> bool:
        """Read one file; False if it is of another kind than the tools' exports."""
        suffix = source.rstrip("'").lower().rpartition(".")[2]
        if suffix == "xml" or re.match(rb"[^\w{\[<]*<", data):
            return self._cvat_xml(data, source)
        if is_label_studio(data):
            self._label_studio(data, source)
        elif re.match(rb"\W*?\{", data) and b'"images"' in data:
            self._cvat_coco(data, source)
        else:
            if suffix == "json":
                parse_json(data, source)  # a damaged export must not pass for some other file
            return False
        return True

    def result(self, source: str) -> Answers:
        if self._strangers and not self._touched:
            raise PpalError(f"{source}: none of its images ({some(self._strangers, 3)}) is from these batches")
        if self._strangers:
            self._note(source, "", f"{some(self._strangers)} are from none of these batches, and have no labels")
        if self._untouched:
            advice = "they stay pending, unless you say that the batch was reviewed (--reviewed)"
            self._note(source, "", f"{self._untouched} images came back just as they were sent; {advice}")
        answers = []
        for name in dict.fromkeys(name for batch in self._touched.values() for name in batch.images.names):
            found = self._found.get(name) or [((False, False, ""), Answer(name, "pending", [], None))]
            rank, best = max(found, key=lambda one: one[0])
            rivals = (other for same_rank, other in found if same_rank == rank and other is not best)
            if any(other.state != best.state or not same_labels(other.boxes, best.boxes) for other in rivals):
                raise PpalError(f"{source}: {name} is there twice, with different labels; export one task at a time")
            answers.append(best)
        return Answers(answers, self.notes)

    def _label_studio(self, data: bytes, source: str) -> None:
        for task in tasks_of(parse_json(data, source), source):
            ids = str(task.data.get("batch_id")), str(task.data.get("image_id"))
            known = self._by_id.get(ids) or self._named(task.image)
            if not self._recognised(known, source, task.image or task.place, task.state == "labelled") or not known:
                continue
            batch, row = known
            if task.state == "labelled":
                frame = frame_of(task, source, tuple(batch.images.sizes[row].tolist()))
                self._answer(frame, batch, row, source, task.precedence, submitted=not task.converted)
            elif task.state == "skipped":
                self._keep(batch.images.names[row], "skipped", [], task.precedence)

    def _cvat_xml(self, data: bytes, source: str) -> bool:
        root = parse_xml(data, source)
        if root.tag != "annotations":
            return False
        if root.find("track") is not None or root.find("image") is None:
            raise PpalError(f"{source}: names no images, as in CVAT for video; export as CVAT for images 1.1")
        try:
            time = max((utc(item.text) for item in root.iterfind("meta//updated")), default="")
        except PpalError as error:
            raise PpalError(f"{source}: {error}") from error
        self._cvat(image_frames(root, source), source, time)
        return True

    def _cvat_coco(self, data: bytes, source: str) -> None:
        coco = parse_coco(data, source, masks_are_crowds=False)
        if isinstance(coco.info, dict) and coco.info.get("contributor") == "Label Studio":
            raise PpalError(f"{source}: Label Studio's COCO export shows pending tasks as empty; export as JSON")
        if coco.problems:
            raise PpalError(str(coco.problems[0]))
        names, classes, boxes = coco.index.names.values(), list(coco.index.categories.values()), coco.boxes
        frames = [Frame(name, name, size) for name, size in zip(names, coco.index.sizes, strict=True)]
        columns = (column.tolist() for column in (boxes.images, boxes.labels, boxes.corners, boxes.ignored))
        for at, (image, label, corners, ignored) in enumerate(zip(*columns, strict=True)):
            frames[image].boxes.append(Box(classes[label], corners, boxes.place(at), ignored))
        if any(known[0].task == "classification" for name in names if (known := self._named(name))):
            raise PpalError(f"{source}: COCO has no place for the images' classes; export as CVAT for images 1.1")
        if UNKNOWN in classes:
            self._note(source, "", f"COCO has no place for {UNKNOWN} tags; if any were set, import CVAT's XML instead")
        self._cvat(frames, source, "")

    def _cvat(self, frames: list[Frame], source: str, time: str) -> None:
        for frame in frames:
            known = self._named(frame.name)
            if self._recognised(known, source, frame.name, bool(frame.boxes or frame.tags or frame.unread)) and known:
                self._answer(frame, *known, source, (False, time), submitted=False)

    def _named(self, name: str) -> tuple[Batch, int] | None:
        """Label Studio puts eight digits before an upload's name, and CVAT puts _1 after one that clashes."""
        found = re.fullmatch(r"(?:[0-9a-f]{8}-)?([a-z0-9-]+)(?:_\d+)*(?:\.\w+)*", base_name(name).lower())
        return self._by_stem.get(found[1]) if found else None

    def _recognised(self, known: tuple[Batch, int] | None, source: str, name: str, has_labels: bool) -> bool:
        """Whether the answer is for an image of these batches, as that image was last sent."""
        if not known:
            if has_labels:
                advice = "is it another project's?"
                raise PpalError(f"{source}: {name!r} has labels, but is from none of these batches; {advice}")
            self._strangers.append(repr(name))
            return False
        batch, row = known
        self._touched[batch.name], image = batch, batch.images.names[row]
        current = bool(batch.images.digests[row] == self._last_sent[image])
        if has_labels and not current:
            self._note(source, image, "was sent again since its file changed; its earlier labels are passed over")
        return current

    def _answer(
        self, frame: Frame, batch: Batch, row: int, source: str, precedence: tuple[bool, str], submitted: bool
    ) -> None:
        """`submitted` says that someone is known to have looked at the image."""
        name = batch.images.names[row]
        if frame.unknown:
            return self._keep(name, "unknown", [], precedence)
        labels = self._labels(frame, batch, row, source)
        sent: list[Label] = [(label, x1, y1, x2, y2, False) for label, (x1, y1, x2, y2), _ in batch.suggested[row]]
        if not (submitted or self._reviewed) and same_labels(labels, sent):
            self._untouched += 1
        elif batch.task == "classification" and not labels:
            self._note(source, name, "was given no class; taken as skipped")
            self._keep(name, "skipped", [], precedence)
        else:
            self._keep(name, "labelled", labels, precedence)

    def _labels(self, frame: Frame, batch: Batch, row: int, source: str) -> list[Label]:
        name, (width, height) = batch.images.names[row], batch.images.sizes[row].tolist()
        where = f"{source}: {frame.place} ({name})"
        if frame.unread:
            raise PpalError(f"{where}: a shape of the kind {frame.unread[0]} gives no box; redraw or delete it")
        if batch.task == "classification":
            if frame.boxes or len(set(frame.tags)) > 1:
                raise PpalError(f"{where}: has {'boxes' if frame.boxes else some(frame.tags)}; give it one class")
            return [(self._class(tag, source), 0, 0, width, height, False) for tag in frame.tags[:1]]
        if frame.tags:
            if not frame.boxes and (known := [tag for tag in frame.tags if tidy(tag) in self._classes]):
                raise PpalError(f"{where}: has the tag {known[0]!r} but no box; draw the box or delete the tag")
            self._note(source, name, f"its tags ({some(frame.tags)}) are not kept")
        across, down = frame.size or (width, height)
        # Percentages hold for a scaled copy too.
        if abs(across * height / (down * width) - 1) > 0.02 if frame.relative else (across, down) != (width, height):
            raise PpalError(f"{where}: was labelled as {across}×{down}, but is {width}×{height} after EXIF rotation")
        written = np.array([box.corners for box in frame.boxes], np.float64).reshape(-1, 4)
        corners, kept, faults = mend(
            written * ([width, height] * 2 if frame.relative else 1), np.array([[width, height]])
        )
        self.notes += [Problem(source, frame.boxes[at].place, message) for at, message in faults]
        if frame.boxes and not kept.any():
            raise PpalError(f"{where}: none of its boxes has an area inside the image; redraw or delete them")
        rows = zip(frame.boxes, corners.round(4).tolist(), kept, strict=True)
        return [(self._class(box.label, source), a, b, c, d, box.ignored) for box, (a, b, c, d), keep in rows if keep]

    def _class(self, written: str, source: str) -> str:
        if written in self._classes:
            return self._classes[written]
        if not (name := tidy(written)):
            raise PpalError(f"{source}: a label is blank")
        if name not in self._classes and (alike := [one for one in self._classes if likeness(one) == likeness(name)]):
            raise PpalError(f"{source}: the label {name!r} is nearly the class {alike[0]!r}; rename it")
        return self._classes.setdefault(name, name)

    def _keep(self, image: str, state: State, boxes: list[Label], precedence: tuple[bool, str]) -> None:
        answer = Answer(image, state, boxes, precedence[1] or None)
        self._found.setdefault(image, []).append(((state != "skipped", *precedence), answer))

    def _note(self, source: str, place: str, message: str) -> None:
        self.notes.append(Problem(source, place, message))


def same_labels(these: Sequence[Sequence[Any]], those: Sequence[Sequence[Any]]) -> bool:
    """Whether two lists of `Label`s have the same boxes in any order, within rounding."""
    if len(these) != len(those) or not these:
        return len(these) == len(those)
    kinds = [[f"{label[5]}{label[0]}" for label in labels] for labels in (these, those)]
    first, second = (np.array([label[1:5] for label in labels]) for labels in (these, those))
    near = (np.abs(first[:, None] - second) <= _ROUNDING).all(2) & (np.array(kinds[0])[:, None] == np.array(kinds[1]))
    return bool(near.any(0).all() and near.any(1).all())
