"""A Label Studio export as a data set."""

from collections import Counter
from pathlib import Path
from typing import Any

from ppal.datasets.frames import locate, part_of, task_of
from ppal.datasets.images import BadImage, inspect
from ppal.datasets.label_studio import frame_of, tasks_of
from ppal.datasets.records import Part, Problem
from ppal.errors import PpalError


def read_label_studio(path: Path, split: str, content: Any) -> Part:
    tasks = tasks_of(content, str(path))
    done = [task for task in tasks if task.state == "labelled"]
    if nameless := [task for task in done if not task.image]:
        raise PpalError(f"{path}: {nameless[0].place}: its 'data' names no image")
    frames = []
    for task, (_, image) in zip(done, locate(path, "", [task.image for task in done]), strict=True):
        try:
            frames.append(frame_of(task, str(path)))
        except PpalError:  # it may lack only the size
            frames.append(frame_of(task, str(path), _size(image)))
    part = part_of(path, split, task_of(frames), [], frames)
    waiting = Counter(task.state for task in tasks if task.state != "labelled")
    part.problems += [
        Problem(str(path), "", f"{count} tasks are {state}; left out") for state, count in waiting.items()
    ]
    return part


def _size(image: str) -> tuple[int, int] | None:
    try:
        return inspect(image)[:2]
    except BadImage:
        return None
