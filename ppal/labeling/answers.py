"""Reading what annotators did with a batch."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ppal.datasets import Problem
from ppal.datasets.agreement import same_labels, same_places
from ppal.datasets.coco import parse_coco
from ppal.datasets.cvat import image_frames
from ppal.datasets.dataset import base_name
from ppal.datasets.documents import parse_json, parse_xml
from ppal.datasets.frames import UNKNOWN, Frame
from ppal.datasets.label_studio import Task, frame_of, is_label_studio, tasks_of, utc
from ppal.datasets.records import Box
from ppal.errors import PpalError, some
from ppal.labeling.archives import documents
from ppal.labeling.authors import Answer, Author, State, author_of, foremost
from ppal.labeling.batch import MANIFEST, Batch
from ppal.labeling.edits import renamed, wiped
from ppal.labeling.shapes import Label, Shapes

type Keys = Mapping[tuple[str, str], str]
"""What to call each image, by its batch's name and its own. One that is not listed has been replaced."""

_FORMATS = "Label Studio's JSON, CVAT for images 1.1, or CVAT's COCO 1.0"


class NoExportError(PpalError):
    """Nothing that was given looks like an annotation tool's export."""


@dataclass(frozen=True)
class Answers:
    answers: list[Answer]  # one for each image of each batch that the export touches
    notes: list[Problem]


def is_sent_name(name: str) -> bool:
    """Whether a file is named as some project's batch names its images."""
    return bool(re.search(r"batch-[a-z0-9-]*[0-9a-f]{8}-\d{4}", base_name(name).lower()))


def suggested(batch: Batch, row: int) -> list[Label]:
    return [(label, x1, y1, x2, y2, False) for label, (x1, y1, x2, y2), _ in batch.suggested[row]]


def read_answers(path: Path, batches: Sequence[Batch], reviewed: bool = False, keys: Keys | None = None) -> Answers:
    """Read an export of any of `batches`. With `reviewed`, what returns just as it was sent counts as confirmed."""
    return Reader(batches, reviewed, keys).read(path)


class Reader:
    """Gathers the answers in one export, which may have several files. `batches` come oldest first.

    `names` says what each class, present or former, is called now; None if it was dropped. The answers to the batches
    that `reviews` names are kept apart from an image's other answers, and come after them.
    """

    def __init__(
        self,
        batches: Sequence[Batch],
        reviewed: bool,
        keys: Keys | None = None,
        names: Mapping[str, str | None] | None = None,
        reviews: Collection[str] = (),
    ) -> None:
        self.notes: list[Problem] = []
        self.reviewed, self._names, self._reviews = reviewed, names or {}, reviews
        self.touched: dict[str, Batch] = {}
        rows = [(batch, row) for batch in batches for row in range(len(batch.images))]
        self._by_id = {(batch.name, batch.images.names[row]): (batch, row) for batch, row in rows}
        self._by_stem = {batch.stem(row): (batch, row) for batch, row in rows}
        self._keys = {ids: ids[1] for ids in self._by_id} if keys is None else keys
        self._by_key = {self.key_of(batch, row): (batch, row) for batch, row in rows if batch.name not in reviews}
        self._shapes = Shapes((name for batch in batches for name in batch.classes), self.notes, self._names)
        self._found: dict[tuple[str, str], list[Answer]] = {}
        self._strangers: list[str] = []

    def read(self, path: Path) -> Answers:
        """Read an annotation tool's export: a file, a zip or a folder."""
        if (path / MANIFEST).is_file():
            raise PpalError(f"{path}: this is a batch as it was sent; name the annotation tool's export")
        found = {source: self.add(data, source) for source, data in documents(path)}
        if not any(found.values()):
            raise NoExportError(f"{path}: found no export of {_FORMATS}")
        self.notes += [Problem(source, "", "not an export; passed over") for source, read in found.items() if not read]
        return self.result(str(path))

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

    def add_data_set(
        self, sent: list[Frame], unsent: Mapping[str, list[Frame]], classes: Sequence[str], task: str, source: str
    ) -> None:
        """A labelled set's images: those of the batches under their sent names, and the others by their keys."""
        author, listed = author_of("labelled", {}), [self._shapes.spelled(name) for name in classes if name != UNKNOWN]
        # Many formats list only the classes that occur, so a list can tell of a rename only if it has a new name.
        has_new, lacks_old = {*listed} - {*self._names}, {*self._names.values()} - {None, *listed}
        declared = dict.fromkeys(listed, "") if has_new and lacks_old else {}
        self._cvat(sent, [author] * len(sent), declared, source, None)
        for key, frames in unsent.items():
            for frame in frames:  # copies of one image, each of which speaks for itself
                labels = self._shapes.labels(frame, task, frame.name, frame.size or (), source)
                told = author | {"file": [frame.name]} if frames[1:] else author
                self._store(Answer(key, "labelled", labels, author=told, classes=tuple(listed)), task)

    def result(self, source: str) -> Answers:
        if self._strangers and not self.touched:
            raise PpalError(f"{source}: none of its images ({some(self._strangers, 3)}) is from these batches")
        if self._strangers:
            self._note(source, "", f"{some(self._strangers)} are from none of these batches, and have no labels")
        sent = ((batch.name, name) for batch in self.touched.values() for name in batch.images.names)
        unanswered = {
            self._slot(ids[0], self._keys[ids]): [Answer(self._keys[ids], "pending")]
            for ids in sent
            if ids in self._keys
        }
        slots = sorted((unanswered | self._found).items(), key=lambda pair: pair[0][0])
        return Answers([foremost(found, source) for _, found in slots], self.notes)

    def named(self, name: str) -> tuple[Batch, int] | None:
        """Label Studio puts eight digits before an upload's name, and CVAT puts _1 after one that clashes."""
        found = re.fullmatch(r"(?:[0-9a-f]{8}-)?([a-z0-9-]+)(?:_\d+)*(?:\.\w+)*", base_name(name).lower())
        return self._by_stem.get(found[1]) if found else None

    def key_of(self, batch: Batch, row: int) -> str | None:
        return self._keys.get((batch.name, batch.images.names[row]))

    def sent_as(self, name: str, key: str | None) -> tuple[Batch, int] | None:
        """Where a file was sent. The `key` that its content has counts before its name."""
        known = self.named(name)
        return known if key is None or (known and self.key_of(*known) == key) else self._by_key.get(key)

    def _label_studio(self, data: bytes, source: str) -> None:
        for task in tasks_of(parse_json(data, source), source):
            ids = str(task.data.get("batch_id")), str(task.data.get("image_id"))
            known = self._by_id.get(ids) or self.named(task.image)
            if self._recognised(known, source, task.image or task.place, task.state == "labelled") and known:
                for one in (task, *task.rivals) if task.state != "pending" else ():
                    self._annotation(one, *known, source)

    def _annotation(self, task: Task, batch: Batch, row: int, source: str) -> None:
        origin = task.origin
        told = {"user": task.annotator, "project": origin.get("project"), "task": origin.get("created_at")}
        facts: dict[str, Any] = {"author": author_of("Label Studio", told), "task_time": task.updated or None}
        facts |= {"ground_truth": task.precedence[0], "time": task.precedence[1] or None}
        if task.state == "skipped":
            return self._keep(batch, row, "skipped", [], **facts)
        frame = frame_of(task, source, tuple(batch.images.sizes[row].tolist()))
        if frame.unknown:
            return self._keep(batch, row, "unknown", [], **facts)
        labels = self._labels(frame, batch, row, source)
        # Whatever has become of its labels since, a converted annotation has no box that was not suggested.
        as_sent = task.converted and bool(same_places(labels, self._suggested(batch, row)).any(1).all())
        self._answer(batch, row, labels, source, as_sent, classes=batch.classes, **facts)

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
        frames = image_frames(root, source)
        declared = {one.findtext("name", ""): one.findtext("color", "") for one in root.iterfind("meta/*/labels/label")}
        task, job = root.findtext("meta/task/id"), root.findtext("meta/job/id")
        authors = [
            author_of("CVAT", {"task": image.get("task_id") or task, "job": job}) for image in root.iterfind("image")
        ]
        self._cvat(frames, authors, declared, source, time or None)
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
        if any(known[0].task == "classification" for name in names if (known := self.named(name))):
            raise PpalError(f"{source}: COCO has no place for the images' classes; export as CVAT for images 1.1")
        if UNKNOWN in classes:
            self._note(source, "", f"COCO has no place for {UNKNOWN} tags; if any were set, import CVAT's XML instead")
        self._cvat(frames, [author_of("CVAT", {})] * len(frames), dict.fromkeys(classes, ""), source, None)

    def _cvat(
        self, frames: list[Frame], authors: list[Author], declared: dict[str, str], source: str, time: str | None
    ) -> None:
        """`declared` has the labels of the task, and their colours."""
        returned: dict[str, list[tuple[int, list[Label], Author]]] = {}
        for frame, author in zip(frames, authors, strict=True):
            known = self.named(frame.name)
            if self._recognised(known, source, frame.name, bool(frame.boxes or frame.tags or frame.unread)) and known:
                batch, row = known
                if frame.unknown:
                    self._keep(batch, row, "unknown", [], author=author, time=time)
                else:
                    returned.setdefault(batch.name, []).append((row, self._labels(frame, *known, source), author))
        declared = {self._shapes.spelled(name): shade for name, shade in declared.items() if name != UNKNOWN}
        for name, found in returned.items():
            batch = self.touched[name]
            pairs = [(self._suggested(batch, row), labels) for row, labels, _ in found]
            classes = [self._shapes.spelled(one) for one in batch.classes]
            if change := renamed(pairs, classes, declared, self.reviewed):
                raise PpalError(
                    f"{source}: the label {change[0]!r} seems to have been renamed to {change[1]!r} in the tool; "
                    "give it its name back there and export again, or rename it here too with "
                    f"`ppal project classes PROJECT --rename {shlex.quote('='.join(change))}`"
                )
            offered = tuple(one for one in classes if one in declared or not declared)
            gone = {*classes} - {*offered} | (set() if self.reviewed else wiped(pairs))
            for (row, labels, author), (sent, _) in zip(found, pairs, strict=True):
                as_sent = same_labels(labels, [one for one in sent if one[0] not in gone])
                self._answer(batch, row, labels, source, as_sent, author=author, time=time, classes=offered)

    def _recognised(self, known: tuple[Batch, int] | None, source: str, name: str, has_labels: bool) -> bool:
        """Whether the answer is for an image of these batches, as that image was last sent."""
        if not known:
            if has_labels:
                advice = "is it another project's?"
                raise PpalError(f"{source}: {name!r} has labels, but is from none of these batches; {advice}")
            self._strangers.append(repr(name))
            return False
        batch, row = known
        self.touched[batch.name], image = batch, batch.images.names[row]
        current = (batch.name, image) in self._keys
        if has_labels and not current:
            self._note(source, image, "was sent again since its file changed; its earlier labels are passed over")
        return current

    def _labels(self, frame: Frame, batch: Batch, row: int, source: str) -> list[Label]:
        return self._shapes.labels(frame, batch.task, batch.images.names[row], batch.images.sizes[row].tolist(), source)

    def _suggested(self, batch: Batch, row: int) -> list[Label]:
        return [(self._shapes.spelled(label[0]), *label[1:]) for label in suggested(batch, row)]

    def _answer(self, batch: Batch, row: int, labels: list[Label], source: str, as_sent: bool, **facts: Any) -> None:
        facts["accepted"] = same_labels(labels, self._suggested(batch, row))
        if as_sent and not self.reviewed:
            self._keep(batch, row, "pending", labels, as_sent=True, **facts)
        elif batch.task == "classification" and not labels:
            self._note(source, batch.images.names[row], "was given no class; taken as skipped")
            self._keep(batch, row, "skipped", [], **facts)
        else:
            self._keep(batch, row, "labelled", labels, as_sent=as_sent, **facts)

    def _keep(self, batch: Batch, row: int, state: State, boxes: list[Label], **facts: Any) -> None:
        image = self._keys[batch.name, batch.images.names[row]]
        self._store(Answer(image, state, boxes, batch=batch.name, **facts), batch.task)

    def _store(self, answer: Answer, task: str) -> None:
        """Without the classes that were dropped. An image of such a class is of no known class."""
        boxes = [box for box in answer.boxes if self._names.get(box[0], box[0])]
        if task == "classification":
            lost = answer.state == "labelled" and not boxes
            answer = replace(answer, classes=None, state="unknown" if lost else answer.state)
        elif answer.classes is not None:
            now = (self._names.get(name, name) for name in answer.classes)
            answer = replace(answer, classes=tuple(dict.fromkeys(filter(None, now))))
        self._found.setdefault(self._slot(answer.batch, answer.image), []).append(replace(answer, boxes=boxes))

    def _slot(self, batch: str, key: str) -> tuple[str, str]:
        return batch if batch in self._reviews else "", key

    def _note(self, source: str, place: str, message: str) -> None:
        self.notes.append(Problem(source, place, message))
