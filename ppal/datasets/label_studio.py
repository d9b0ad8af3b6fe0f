"""Label Studio's full JSON export."""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Literal
from urllib.parse import unquote

from ppal.datasets.documents import objects
from ppal.datasets.frames import Frame, ellipse, enclosing, turned
from ppal.datasets.images import SUFFIXES
from ppal.datasets.records import Box, Corners, flag, number, stated_size
from ppal.errors import PpalError

_SHAPES = ("rectangle", "polygon", "ellipse")
_MARKS = ("keypoint", "vector")  # shapes that enclose no object
_REMARKS = ("relation", "choices", "textarea", "rating", "number", "taxonomy", "datetime")


@dataclass(frozen=True)
class Task:
    """A task, with its foremost annotation: ground truth, or else the newest. A converted one comes last."""

    data: dict[str, Any]
    place: str
    state: Literal["labelled", "skipped", "pending"]
    annotation: dict[str, Any]
    precedence: tuple[bool, str]  # whether it is ground truth, and its time
    origin: dict[str, Any]  # the task as exported
    updated: str  # when any of its annotations last changed
    others: tuple[Task, ...] = ()  # the task with each of its other annotations that was not skipped, foremost first

    @property
    def annotator(self) -> str:
        """The user's number on the server; empty if the export does not say."""
        user = self.annotation.get("completed_by")
        user = user.get("id", user.get("email")) if isinstance(user, dict) else user
        return "" if user is None else str(user)

    @property
    def rivals(self) -> list[Task]:
        """Each other annotator's newest annotation. Ground truth has no rival."""
        newest = {one.annotator: one for one in reversed(self.others) if not one.converted}
        return [one for user, one in newest.items() if user != self.annotator and not self.precedence[0]]

    @property
    def image(self) -> str:
        """The image's path, as far as its URL tells."""
        texts = (value for value in self.data.values() if isinstance(value, str))
        url = self.data.get("image") or next((text for text in texts if _path(text).lower().endswith(SUFFIXES)), "")
        return _path(str(url))

    @property
    def converted(self) -> bool:
        """Made by the action "Create Annotations From Predictions", and never opened."""
        return bool(self.annotation.get("parent_prediction")) and self.annotation.get("lead_time") is None


def is_label_studio(data: bytes) -> bool:
    """Its JSON is a list of tasks, or one task. COCO's is an object with images."""
    return bool(re.match(rb"[^\w{]*?\[", data)) or (b'"images"' not in data and b'"data"' in data)


def tasks_of(content: Any, source: str) -> list[Task]:
    items = objects([content] if isinstance(content, dict) else content, f"{source}: a Label Studio export")
    if any("bbox" in item for item in items[:1]):
        raise PpalError(f"{source}: holds a detector's COCO results, not labels")
    tasks = []
    for index, item in enumerate(items):
        place = f"task {item.get('id', index + 1)!s:.40}"
        if not isinstance(item.get("data"), dict):
            if "annotation_id" in item or "annotator" in item or "image" in item:
                raise PpalError(f"{source}: Label Studio's JSON-MIN export hides skipped tasks; export as JSON")
            raise PpalError(f"{source}: {place}: not a Label Studio task: it has no 'data'")
        try:
            made = objects(item.get("annotations") or [], "'annotations'")
            live = [one for one in made if not flag(one.get("was_cancelled"), "was_cancelled")]
            state: Any = "labelled" if live else "skipped" if made else "pending"
            updated = utc(item.get("updated_at"))
            each = [
                Task(item["data"], place, state, one, _precedence(one), item, updated) for one in live or made or [{}]
            ]
            each.sort(key=lambda task: (task.precedence[0], not task.converted, task.precedence[1]))
            tasks.append(replace(each[-1], others=tuple(each[-2::-1]) if live else ()))
        except PpalError as error:
            raise PpalError(f"{source}: {place}: {error}") from error
    return tasks


def frame_of(task: Task, source: str, size: tuple[int, int] | None = None) -> Frame:
    """The shapes of a labelled task. `size` is the image's own, for turned shapes whose results state none."""
    frame = Frame(task.image, task.place, relative=True)
    try:
        regions: dict[object, list[dict[str, Any]]] = {}
        for index, item in enumerate(objects(task.annotation.get("result"), "'result'")):
            if item.get("item_index"):
                raise PpalError("the task shows several images")
            frame.size = frame.size or stated_size(item.get("original_width"), item.get("original_height"))
            # A shape's label and notes may be further items with its id.
            regions.setdefault(str(item["id"]) if item.get("id") is not None else index, []).append(item)
        for count, items in enumerate(regions.values(), 1):
            _add(frame, items, frame.size or size, f"{task.place}: region {count}")
    except PpalError as error:
        raise PpalError(f"{source}: {task.place}: {error}") from error
    return frame


def utc(text: object) -> str:
    """A tool's time in a form that sorts as text; empty if there is none."""
    if not text:
        return ""
    try:
        time = datetime.fromisoformat(str(text).strip())
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC).isoformat(timespec="microseconds")[:-6] + "Z"
    except (ValueError, OverflowError) as error:
        raise PpalError(f"the time {text!r:.40} is not in ISO form") from error


def _precedence(annotation: dict[str, Any]) -> tuple[bool, str]:
    time = annotation.get("updated_at") or annotation.get("created_at")
    return flag(annotation.get("ground_truth"), "ground_truth"), utc(time)


def _path(url: str) -> str:
    if "?d=" in url:
        url = unquote(url.partition("?d=")[2])
    elif url.startswith(("http://", "https://", "/data/upload/")):
        url = unquote(url.partition("?")[0])
    return url.strip().replace("\\", "/").rpartition("://")[2]


def _add(frame: Frame, items: list[dict[str, Any]], size: tuple[int, int] | None, place: str) -> None:
    typed = [(str(item.get("type")).lower(), item["value"]) for item in items if isinstance(item.get("value"), dict)]
    shapes = [(kind, value) for kind, value in typed if kind.removesuffix("labels") in _SHAPES]
    if others := [kind for kind, _ in typed if kind.startswith(_MARKS)]:
        frame.unread.append(others[0].removesuffix("labels"))
    elif not shapes:
        if strange := [item.get("type") for item in items if item.get("type") not in _REMARKS]:
            raise PpalError(f"a result of the type {strange[0]!r:.40} gives no box; redraw or delete it")
        frame.tags += [name for kind, value in typed if kind == "choices" for name in _names(value, kind)]
    # Scripts that write results may give several shapes one id.
    apart = [name for kind, value in typed if kind == "labels" for name in _names(value, kind)]
    for kind, value in shapes:
        labels = set(_names(value, kind) or apart)
        if len(labels) != 1:
            raise PpalError(f"a {kind.removesuffix('labels')} has {len(labels)} labels; give it one")
        frame.boxes.append(Box(labels.pop(), _corners(kind, value, size), place))


def _names(value: dict[str, Any], key: str) -> list[str]:
    names = value.get(key) or []
    if not isinstance(names, list) or not all(isinstance(name, str | int) and str(name).strip() for name in names):
        raise PpalError(f"{key} is {names!r:.60}; expected a list of names")
    return [str(name).strip() for name in names]


def _corners(kind: str, value: dict[str, Any], size: tuple[int, int] | None) -> Corners:
    """In fractions of the image. Values are in percent of each side, so a shape can be turned only in pixels."""
    degrees = number(value.get("rotation") or 0, "rotation")
    if degrees % 360 and not size:
        raise PpalError("a shape is rotated, but the image's size is neither stated nor to be read")
    width, height = size or (1, 1)

    def point(x: object, y: object, what: str) -> tuple[float, float]:
        return number(x, what) * width / 100, number(y, what) * height / 100

    def pair(x: str, y: str) -> tuple[float, float]:
        return point(value.get(x), value.get(y), f"{x} or {y}")

    if kind.startswith("rectangle"):
        (x, y), (across, down) = pair("x", "y"), pair("width", "height")
        x1, y1, x2, y2 = turned((x, y, x + across, y + down), degrees, (x, y))
    elif kind.startswith("ellipse"):
        x1, y1, x2, y2 = ellipse(*pair("x", "y"), *pair("radiusX", "radiusY"), degrees)
    else:
        points = value.get("points")
        if not points or not isinstance(points, list) or any(not isinstance(p, list) or len(p) != 2 for p in points):
            raise PpalError("points must be a list of [x, y]")
        x1, y1, x2, y2 = enclosing(*zip(*(point(x, y, "a point") for x, y in points), strict=True))
    return x1 / width, y1 / height, x2 / width, y2 / height
