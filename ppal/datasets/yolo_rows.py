"""The rows of YOLO's label files: boxes, polygons and poses, perhaps with a model's confidence and a track's id."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ppal.datasets.records import Box, Corners, Problem, number, read_lines
from ppal.datasets.yolo_classes import Names
from ppal.errors import PpalError


@dataclass(frozen=True)
class _Form:
    """What a row's length leaves open, and all the rows together tell."""

    poses: bool  # keypoints follow each box
    tracks: bool  # six values that end in a whole number are a box, a confidence and an id, and not a triangle
    scored_polygons: bool  # an odd number of values is a polygon and a confidence


def read_rows(files: dict[str, Names | None], poses: bool, source: Path) -> tuple[dict[str, list[Box]], list[Problem]]:
    """The boxes in each of `files`, which come with their classes' names. With none, a class goes by its number."""
    rows: list[tuple[str, str, list[float]]] = []
    problems = []
    for file in files:
        for line_number, line in read_lines(Path(file)):
            try:
                if values := _numbers(line):
                    rows.append((file, f"line {line_number}", values))
            except PpalError as error:
                problems.append(Problem(file, f"line {line_number}", str(error), fatal=True))
    long = [values[1:] for _, _, values in rows if len(values) > 5 and not poses]
    ids = {values[5] for values in long if len(values) == 6}
    lengths = {len(values) for values in long if len(values) > 6}
    form = _Form(poses, any(last >= 2 and last.is_integer() for last in ids), len(lengths) > 1 or lengths == {9})
    if ids == {1} and all(len(values) == 7 for _, _, values in rows):
        message = "each row may be a triangle, or a box with a confidence and a track's id; remove the last two columns"
        problems.append(Problem(str(source), "", message, fatal=True))
    boxes: dict[str, list[Box]] = {file: [] for file in files}
    scored = 0
    for file, place, (label, *values) in rows:
        try:
            shape, has_score = _shape(values, form)
            boxes[file].append(Box(_class(label, files[file]), _corners(shape), place))
            scored += has_score
        except PpalError as error:
            problems.append(Problem(file, place, str(error), fatal=True))
    if scored:
        message = f"{scored:,} rows end in a confidence or a track's id, as a model's output does; read as labels"
        problems.append(Problem(str(source), "", message))
    return boxes, problems


def read_scored_rows(file: Path, names: Names | None) -> Iterator[tuple[float, float, Corners, int]]:
    """A model's rows: each one's class number, its confidence, its box, and how many values its shape has."""
    for line_number, line in read_lines(file):
        try:
            if values := _numbers(line):
                _class(values[0], names)
                shape, score = _scored_shape(values[1:])
                yield values[0], score, _corners(shape), len(shape)
        except PpalError as error:
            raise PpalError(f"{file}: line {line_number}: {error}") from error


def _scored_shape(values: list[float]) -> tuple[list[float], float]:
    """A box or a polygon has an even number of values. A confidence follows, and then perhaps a track's id."""
    if len(values) > 5 and len(values) % 2 == 0 and values[-1] >= 1 and values[-1].is_integer():
        values = values[:-1]
    if len(values) < 5 or len(values) % 2 == 0 or not 0 <= values[-1] <= 1:
        raise PpalError("expected a class, a box or a polygon, and a confidence from 0 to 1; use save_conf=True")
    return values[:-1], values[-1]


def _numbers(line: str) -> list[float]:
    return [number(word, "a value") for word in line.partition("#")[0].split()]


def _class(label: float, names: Names | None) -> str:
    if not label.is_integer() or label < 0:
        raise PpalError(f"class {label:g} is not a whole number from 0")
    if names is None:
        return str(int(label))
    if int(label) not in names:
        raise PpalError(f"class {label:g} is not among the {len(names)} classes, which count from 0")
    return names[int(label)]


def _shape(values: list[float], form: _Form) -> tuple[list[float], bool]:
    """The values of the box or the polygon alone, and whether a confidence or an id followed them."""
    count = len(values)
    if count == 4 or (count > 4 and (form.poses or _are_keypoints(values[4:]))):
        return values[:4], False
    if count == 5 and (0 <= values[4] <= 1 or values[4].is_integer()):
        return values[:4], True
    if count == 6 and form.tracks and values[5] >= 1 and values[5].is_integer():
        return values[:4], True
    if count >= 6 and count % 2 == 0:  # a polygon, or the corners of a rotated box
        return values, False
    if count > 6 and form.scored_polygons and 0 < values[-1] <= 1:
        return values[:-1], True
    raise PpalError(f"{count} values follow the class; expected 4 for a box, or x y pairs for a polygon")


def _corners(values: list[float]) -> tuple[float, float, float, float]:
    if max(values) > 2 or min(values) < -2:
        raise PpalError("the values look like pixels; YOLO wants fractions of the image's size")
    if len(values) > 4:
        return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    x, y, width, height = values
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def _are_keypoints(values: list[float]) -> bool:
    """Label Studio states no `kpt_shape`, and writes `x y 2` for a point or `0 0 0` for none. No polygon does."""
    flags = set(values[2::3])
    return len(values) % 3 == 0 and flags <= {0, 1, 2} and (2 in flags or not any(values))
