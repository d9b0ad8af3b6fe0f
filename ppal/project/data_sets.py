"""Reading a labelled data set, in any format, as answers. An image is known by its content, or by its sent name."""

import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import is_zipfile

import numpy as np

from ppal import datasets
from ppal.datasets import Dataset, Problem
from ppal.datasets.agreement import Labels
from ppal.datasets.frames import Frame
from ppal.datasets.records import Box
from ppal.errors import PpalError, some
from ppal.labeling import Answers, Batch, label_studio
from ppal.labeling.answers import Reader, is_sent_name, suggested
from ppal.loop.label_json import to_entries
from ppal.progress import Progress
from ppal.project.folder import Place, Project
from ppal.project.labelled import decodable, places_with
from ppal.project.ledger import ProjectLedger
from ppal.project.survey import Survey
from ppal.project.unpacking import stage


@dataclass(frozen=True)
class _Read:
    labels: Dataset
    notes: list[Problem]
    slack: float  # the pixels by which its format may move a corner


def read_data_set(
    project: Project,
    ledger: ProjectLedger,
    path: Path,
    batches: Mapping[str, Batch],
    reader: Reader,
    progress: Progress,
) -> tuple[Answers, list[Place]]:
    """The answers, and the project's folders of labelled data once they are taken. New images get keys in `ledger`."""
    survey = Survey.take(project, progress)
    folders = {batch.name: project.batch_folder(name) for name, batch in batches.items()}

    def sent_file(name: str) -> Path | None:
        if not (known := reader.named(name)):
            return None
        copy = folders[known[0].name] / label_studio.IMAGES / known[0].stem(known[1])
        return next(filter(Path.is_file, (copy.with_suffix(".jpg"), copy.with_suffix(".png"))), None)

    with TemporaryDirectory() as scratch:
        try:
            read = _load(path, project, reader.reviewed, progress)
        except PpalError as error:
            if path.is_dir() and datasets.scan(path).images:
                raise
            staged = stage(path, Path(scratch), survey.scan.images, sent_file)
            try:
                read = _load(staged, project, reader.reviewed, progress)
            except PpalError as again:
                told = str(again).replace(scratch, str(path)) if is_zipfile(path) else str(error)
                raise PpalError(told) from again
        read = replace(read, notes=[replace(one, file=one.file.replace(scratch, str(path))) for one in read.notes])
    labels, contents = read.labels, ledger.contents()
    pairs = zip(labels.images.names, labels.images.digests.tolist(), strict=True)
    sent = [reader.sent_as(name, contents.get(digest)) for name, digest in pairs]
    rest = labels.take(np.flatnonzero([one is None for one in sent]))
    if foreign := [name for name in rest.images.names if is_sent_name(name)]:
        raise PpalError(f"{path}: {some(foreign, 3)} is from none of these batches; is it another project's?")
    new = _new_images(rest, survey)
    if packed := [Path(file).name for file in new.images.paths if file.startswith(os.path.realpath(scratch))]:
        raise PpalError(f"{path}: {some(packed, 3)} are new to the project; unpack the archive where it can stay")
    rows, looks = decodable(new, progress)
    ledger.enrol(new.images.take(np.array(rows, np.int64)), looks)

    contents, standings = ledger.contents(), ledger.standings()
    frames, unsent = [], defaultdict(list)
    for row, (name, entry) in enumerate(to_entries(labels).items()):
        known, key = sent[row], contents.get(int(labels.images.digests[row]))
        key = key or (reader.key_of(*known) if known else None)
        vote = standings[key].vote if key else None
        anchors = [*(suggested(*known) if known else ()), *(vote.entry or () if vote else ())]
        frame = _frame(name, labels, row, _snapped(entry, anchors, read.slack))
        if known:
            frames.append(replace(frame, name=known[0].stem(known[1])))
        elif key:
            unsent[key].append(frame)
    reader.notes += read.notes
    reader.add_data_set(frames, unsent, labels.classes, labels.task, str(path))
    return reader.result(str(path)), places_with(project, new, path)


def _load(path: Path, project: Project, reviewed: bool, progress: Progress) -> _Read:
    """An image with no YOLO label file may be one that nobody has come to, so it is empty only if `reviewed`."""
    labels, notes = datasets.load_all(path, progress=progress)
    if fatal := [problem for problem in notes if problem.fatal]:
        raise PpalError(str(fatal[0]))
    if labels.task != project.description.task or labels.images.pixels is not None:
        raise PpalError(f"{path} holds no image files labelled for {project.description.task}")
    if any("classes go by their numbers" in one.message for one in notes):
        raise PpalError(f"{path}: nothing says which class each number is; add a classes.txt with a name on each line")
    records = [record for part in datasets.read(path) for record in part.records]
    suffixes = {Path(record.source).suffix.lower() for record in records}
    if ".txt" in suffixes and not reviewed:
        bare = {one.path for one in records if one.relative and Path(one.source).stem != Path(one.path).stem}
        absent = np.array([file in bare for file in labels.images.paths], bool) & (labels.counts == 0)
        notes = [one for one in notes if "have no label file" not in one.message]
        if names := labels.images.take(np.flatnonzero(absent)).names:
            advice = "passed over; --reviewed takes them to be empty"
            notes.append(
                Problem(str(path), "", f"{len(names):,} images have no label file ({some(names, 3)}); {advice}")
            )
        labels = labels.take(np.flatnonzero(~absent))
    return _Read(labels, notes, 1.51 if ".xml" in suffixes else 0.51)  # tools count VOC's pixels from 0 or from 1


def _new_images(labels: Dataset, survey: Survey) -> Dataset:
    """Those that are not sent or labelled, named by their paths from the image folder. The pool's file comes first."""
    labels = labels.take(np.flatnonzero(~np.isin(labels.images.digests, survey.found.digests)))
    own, root = survey.scan.images, survey.project.root
    twins, names, paths = datasets.copies(labels.images, own), [], []
    for row, given in enumerate(map(Path, labels.images.paths)):
        file = own.paths[twins[row]] if row in twins else str(given.parent.resolve() / given.name)
        names.append(own.names[twins[row]] if row in twins else Path(os.path.relpath(file, root)).as_posix())
        paths.append(file)
    return replace(labels, images=replace(labels.images, names=names, paths=paths))


def _snapped(entry: Labels, anchors: Labels, slack: float) -> Labels:
    """A box that only its format's rounding has moved is put back on the pre-annotation or the label that it was."""
    if not entry or not anchors:
        return entry
    gaps = np.abs(np.array([box[1:5] for box in entry])[:, None] - np.array([box[1:5] for box in anchors])).max(2)
    nearest = (anchors[gap.argmin()] if gap.min() <= slack else box for box, gap in zip(entry, gaps, strict=True))
    return [[box[0], *anchor[1:5], box[5]] for box, anchor in zip(entry, nearest, strict=True)]


def _frame(name: str, labels: Dataset, row: int, entry: Labels) -> Frame:
    width, height = labels.images.sizes[row].tolist()
    frame = Frame(name, name, (width, height))
    if labels.task == "classification":
        frame.tags.extend(box[0] for box in entry)
    else:
        frame.boxes.extend(Box(box[0], (box[1], box[2], box[3], box[4]), name, bool(box[5])) for box in entry)
    return frame
