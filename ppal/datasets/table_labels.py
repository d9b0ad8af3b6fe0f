"""Labels in a CSV: a row for each image's class, or a row for each box."""

import re
from collections import defaultdict
from pathlib import Path

from ppal.datasets.frames import Frame, take_as_fractions
from ppal.datasets.inventory import Inventory
from ppal.datasets.pairing import listed_part
from ppal.datasets.records import Box, Corners, Part, Problem, flag, number, stated_size
from ppal.datasets.tables import Header, Row, read_table
from ppal.errors import PpalError, some

_ONLY_CLASS = "object"

type _Form = tuple[str, str, str, str]  # the columns that give a box


def read_csv(inventory: Inventory, path: Path, split: str) -> list[Part]:
    header, rows, problems = read_table(path, split)
    form = _box_form(header, path) if header.has_shapes else None
    splits: dict[str, dict[str, Frame]] = defaultdict(dict)
    for row in rows:
        # All rows of an image's boxes make one frame. An image with two rows of classes is annotated twice.
        name = row.cells["path"]
        frame = splits[row.split].setdefault(name if form else row.place, Frame(name, row.place))
        try:
            if form:
                _add_box(frame, row, form)
            elif not row.cells["label"]:
                raise PpalError("no label")
            else:
                frame.tags.append(row.cells["label"])
        except PpalError as error:
            problems.append(Problem(str(path), row.place, str(error), fatal=True))
    if form and not (form[0] == "left" and form[2] != "xmax"):  # fractions called x and y may be a corner or the centre
        take_as_fractions([frame for frames in splits.values() for frame in frames.values()])
    task = "detection" if form else "classification"
    parts = [listed_part(inventory, path, told, [*frames.values()], task) for told, frames in splits.items()]
    parts = parts or [Part(split, path, [], [], task=task)]
    if "label" not in header.columns and "class number" not in header.columns:
        problems.append(Problem(str(path), "", f"has no column of classes; every box is of the class {_ONLY_CLASS!r}"))
    parts[0].problems += problems
    return parts


def _box_form(header: Header, path: Path) -> _Form:
    columns = header.columns
    if "label" not in columns and "class number" not in columns:
        others = [title for at, title in enumerate(header.titles) if title and at not in columns.values()]
        if others:
            raise PpalError(f"{path}: cannot tell which of {some(others)} is the class; call that column 'class'")
    for start in (("xmin", "ymin"), ("left", "top"), ("centre x", "centre y")):
        for end in (("xmax", "ymax"), ("box width", "box height"), ("width", "height")):
            if all(name in columns for name in (*start, *end)) and (start[0], end[0]) != ("centre x", "xmax"):
                return *start, *end
    raise PpalError(f"{path}: holds boxes, but cannot tell their corners; give the columns xmin, ymin, xmax and ymax")


def _add_box(frame: Frame, row: Row, form: _Form) -> None:
    cells = row.cells
    sides = ("image width", "image height") if "image width" in cells or "width" in form else ("width", "height")
    size = stated_size(*(_number(cells.get(side) or "0", side) for side in sides))
    if frame.size and size and size != frame.size:
        raise PpalError(f"the size is not the one that {frame.place} gives this image; are these the box's sides?")
    frame.size = frame.size or size
    label = cells.get("label", cells.get("class number", _ONLY_CLASS))
    if not any(cells[name] for name in form):
        if label and "label" in cells:
            raise PpalError(f"the class {label!r} has no box; for an empty image, leave the class blank too")
        return
    if not label:
        raise PpalError("no label")
    frame.boxes.append(Box(label, _corners(cells, form), row.place, flag(cells.get("ignored"), "the crowd flag")))


def _corners(cells: dict[str, str], form: _Form) -> Corners:
    x, y, across, down = (_number(cells[name], name) for name in form)
    if form[2] == "xmax":
        return x, y, across, down
    if form[0] == "centre x":
        x, y = x - across / 2, y - down / 2
    return x, y, x + across, y + down


def _number(text: str, what: str) -> float:
    """Spreadsheets in many countries write a decimal comma."""
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise PpalError(f"{what} is {text!r}, where the comma may mark thousands or decimals; write it without one")
    return number(text.replace(",", ".") if re.fullmatch(r"-?\d+,\d+", text) else text or None, what)
