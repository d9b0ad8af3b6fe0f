"""From the shapes on one returned image to its labels."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ppal.datasets import Problem, tidy
from ppal.datasets.assemble import likeness, mend
from ppal.datasets.frames import Frame
from ppal.errors import PpalError, some

type Label = tuple[str, float, float, float, float, bool]  # class, x1, y1, x2, y2, ignored


class Shapes:
    """Checks shapes against the image that was sent, and their labels against `classes`. It adds to `notes`."""

    def __init__(self, classes: Iterable[str], notes: list[Problem], renamed: Mapping[str, str | None]) -> None:
        self._classes = {tidy(name): renamed.get(name) or name for name in (*classes, *renamed)}
        self._notes = notes

    def spelled(self, written: str) -> str:
        """A label as the project spells it."""
        return self._classes.get(tidy(written), tidy(written))

    def labels(self, frame: Frame, task: str, name: str, size: Sequence[int], source: str) -> list[Label]:
        """The labels on the image `name`, which has this width and height."""
        width, height = size
        where = f"{source}: {frame.place} ({name})"
        if frame.unread:
            raise PpalError(f"{where}: a shape of the kind {frame.unread[0]} gives no box; redraw or delete it")
        if task == "classification":
            if frame.boxes or len(set(frame.tags)) > 1:
                raise PpalError(f"{where}: has {'boxes' if frame.boxes else some(frame.tags)}; give it one class")
            return [(self._class(tag, source), 0, 0, width, height, False) for tag in frame.tags[:1]]
        if frame.tags:
            if not frame.boxes and (known := [tag for tag in frame.tags if tidy(tag) in self._classes]):
                raise PpalError(f"{where}: has the tag {known[0]!r} but no box; draw the box or delete the tag")
            self._notes.append(Problem(source, name, f"its tags ({some(frame.tags)}) are not kept"))
        across, down = frame.size or (width, height)
        # Percentages hold for a scaled copy too.
        if abs(across * height / (down * width) - 1) > 0.02 if frame.relative else (across, down) != (width, height):
            raise PpalError(f"{where}: was labelled as {across}×{down}, but is {width}×{height} after EXIF rotation")
        written = np.array([box.corners for box in frame.boxes], np.float64).reshape(-1, 4)
        corners, kept, faults = mend(
            written * ([width, height] * 2 if frame.relative else 1), np.array([[width, height]])
        )
        self._notes += [Problem(source, frame.boxes[at].place, message) for at, message in faults]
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
