"""Label Studio's JSON export as a data set."""

from collections import defaultdict
from pathlib import Path

from ppal.datasets.agreement import agree
from ppal.datasets.documents import parse_json
from ppal.datasets.frames import Frame, part_of, task_of
from ppal.datasets.images import BadImage, inspect
from ppal.datasets.inventory import Inventory
from ppal.datasets.label_studio import Task, frame_of, tasks_of
from ppal.datasets.pairing import locate
from ppal.datasets.records import Part, Problem, read_bytes
from ppal.errors import PpalError, some


def read_label_studio(inventory: Inventory, path: Path, split: str) -> list[Part]:
    """Only what a person submitted is a label, and only if no other annotator contradicts it."""
    source = str(path)
    left_out: dict[str, list[str]] = defaultdict(list)
    done = []
    for task in tasks_of(parse_json(read_bytes(path), path), source):
        if task.state != "labelled":
            left_out[f"are {task.state}"].append(task.place)
        elif task.converted:
            left_out["hold a model's predictions that nobody opened"].append(task.place)
        elif not task.image:
            raise PpalError(f"{path}: {task.place}: its 'data' names no image")
        else:
            done.append(task)
    frames, disputed = [], []
    for task, (name, image) in zip(done, locate(inventory, path, split, [task.image for task in done]), strict=True):
        frame = _frame(task, source, image)
        frame.name, frame.path = name, image
        if all(_agree(frame, _frame(rival, source, image)) for rival in task.rivals):
            frames.append(frame)
        else:
            disputed.append(image)
            left_out["have annotators who disagree (mark one annotation as ground truth)"].append(name)
    part = part_of(path, split, task_of(frames), [], frames)
    part.files += disputed
    for why, places in left_out.items():
        part.problems.append(Problem(source, "", f"{len(places)} tasks {why}; left out: {some(places)}"))
    return [part]


def _frame(task: Task, source: str, image: str) -> Frame:
    try:
        return frame_of(task, source)
    except PpalError:  # it may lack only the size
        return frame_of(task, source, _size(image))


def _agree(one: Frame, other: Frame) -> bool:
    """On the objects, or where there are none, on the image's class."""
    these, those = ([(box.label, *box.corners) for box in frame.boxes] for frame in (one, other))
    return agree(these, those) and (bool(these) or set(one.tags) == set(other.tags))


def _size(image: str) -> tuple[int, int] | None:
    try:
        return inspect(image)[:2]
    except BadImage:
        return None
