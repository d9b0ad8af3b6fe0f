"""labelme's JSON, one file an image. AnyLabeling and X-AnyLabeling write it too."""

import math
from pathlib import Path
from typing import Any

from ppal.datasets.documents import objects, parse_json
from ppal.datasets.frames import Frame, ellipse, enclosing
from ppal.datasets.records import Box, flag, label_text, number, read_bytes, stated_size
from ppal.errors import PpalError

_ENCLOSING = ("rectangle", "polygon", "circle", "mask", "rotation", "oriented_rectangle", "quadrilateral")
_OPEN = ("point", "points", "line", "linestrip", "cuboid")  # these give no box
_IGNORE = "__ignore__"  # by labelme's convention, the label of what is no class


def parse_labelme(path: Path) -> Frame:
    content = parse_json(read_bytes(path), path)
    if not isinstance(content, dict):
        raise PpalError("not a labelme file: it has no 'shapes'")
    frame = Frame(str(content.get("imagePath") or "").strip().replace("\\", "/"), "")
    frame.size = stated_size(content.get("imageWidth"), content.get("imageHeight"))
    if isinstance(flags := content.get("flags"), dict):
        frame.tags = [name for name, value in flags.items() if flag(value, name) and name != _IGNORE]
    groups: dict[tuple[str, str], int] = {}
    for index, shape in enumerate(objects(content.get("shapes"), "'shapes'"), 1):
        try:
            _add(frame, shape, f"shape {index}", groups)
        except PpalError as error:
            raise PpalError(f"shape {index}: {error}") from error
    return frame


def _add(frame: Frame, shape: dict[str, Any], place: str, groups: dict[tuple[str, str], int]) -> None:
    """`groups` has the box of each label and group id: such polygons are the pieces of one object."""
    label, kind = label_text(shape.get("label")), str(shape.get("shape_type") or "polygon").strip().lower()
    if kind not in (*_ENCLOSING, *_OPEN):
        raise PpalError(f"the shape_type {kind!r:.40} is unknown; redraw it as a rectangle or a polygon")
    if kind in _OPEN or label == _IGNORE:
        frame.unread.append(_IGNORE if label == _IGNORE else kind)
        return
    points = shape.get("points")
    if not isinstance(points, list) or len(points) < 2 or any(not isinstance(p, list) or len(p) != 2 for p in points):
        raise PpalError("points must be a list of two or more [x, y]")
    xs, ys = ([number(point[axis], "a point") for point in points] for axis in (0, 1))
    if kind == "circle":  # the centre, and a point on the rim
        radius = math.hypot(xs[1] - xs[0], ys[1] - ys[0])
        corners = ellipse(xs[0], ys[0], radius, radius, 0)
    else:
        corners = enclosing(xs, ys)
    at = len(frame.boxes)
    if kind in ("polygon", "mask") and shape.get("group_id") not in (None, ""):
        at = groups.setdefault((label, str(shape["group_id"])), at)
    if at == len(frame.boxes):
        frame.boxes.append(Box(label, corners, place, flag(shape.get("difficult"), "difficult")))
    else:
        both = (*frame.boxes[at].corners, *corners)
        frame.boxes[at] = frame.boxes[at]._replace(corners=enclosing(both[::2], both[1::2]))
