"""What YOLO's class numbers stand for: the names in `data.yaml`, or in lists beside the labels."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from ppal.datasets.records import number, read_lines
from ppal.errors import PpalError

MAX_CLASSES = 100_000

type Names = dict[int, str]


def read_names(path: Path) -> list[str]:
    """Class names, one a line, as in `classes.txt` or `obj.names`."""
    lines = read_lines(path)
    if lines and lines[-1][0] != len(lines):
        raise PpalError(f"{path}: a blank line among the names makes the class numbers ambiguous; remove it")
    return [line for _, line in lines]


def yaml_names(content: dict[str, Any], path: Path) -> Names:
    """With `nc` alone, the classes are called by their numbers, as in Ultralytics."""
    names, stated = content.get("names"), content.get("nc")
    if stated and not isinstance(stated, str):
        raise PpalError(f"{path}: 'nc' must be the number of classes")
    count = number(stated, f"{path}: nc") if stated and stated not in ("null", "~") else None
    if not names and count and count.is_integer() and 0 < count <= MAX_CLASSES:
        return {index: str(index) for index in range(int(count))}
    pairs = names.items() if isinstance(names, dict) else enumerate(names) if isinstance(names, list) else ()
    written = {str(key).strip(): name for key, name in pairs}
    if not written or not all(isinstance(name, str) and name.strip() for name in written.values()):
        raise PpalError(f"{path}: 'names' must be a list of class names")
    if not all(key.isdecimal() and len(key) < 10 for key in written):
        raise PpalError(f"{path}: the keys of 'names' must be class numbers")
    found = dict(sorted((int(key), name.strip()) for key, name in written.items()))
    if count not in (None, len(found), max(found) + 1):
        raise PpalError(f"{path}: 'nc' does not agree with the {len(found)} names")
    return found


class ClassLists:
    """The names for each folder of labels. labelImg writes a list into every folder, each in an order of its own."""

    def __init__(self, lists: list[str], declared: tuple[Path, Names] | None = None) -> None:
        self._declared = declared
        self._lists: dict[Path, list[Path]] = {}
        # `labels.txt` is as likely to be something else, so it counts only where there is no other list.
        paths = [Path(path) for path in lists]
        for path in [path for path in paths if path.name.lower() != "labels.txt"] or paths:
            self._lists.setdefault(path.parent, []).append(path)

    def names_for(self, folder: Path) -> Names | None:
        """The outermost list decides, and none within may give one of its names another number. None for no list."""
        above = [place for place in (*reversed(folder.parents), folder) if place in self._lists]
        paths = [path for place in above for path in self._lists[place]]
        if self._declared:
            source, names = self._declared
        elif paths := paths or [path for own in self._lists.values() for path in own]:
            source = min(paths, key=lambda path: (len(path.parts), path.suffix == ".txt"))
            names = dict(enumerate(read_names(source)))
        else:
            return None
        for path in paths:
            other: Names = {}
            with suppress(PpalError):
                other = dict(enumerate(read_names(path)))
            is_rival = not self._declared and (path.parent == source.parent or not above)
            if self._declared and path.parent == source.parent:
                continue
            if _clash(names, other) or (is_rival and any(names.get(at, name) != name for at, name in other.items())):
                raise PpalError(f"{source} and {path} number the classes differently; remove the list that is wrong")
            if not self._declared and names.items() <= other.items():
                names = other
        return names


def _clash(names: Names, other: Names) -> bool:
    known = set(names.values())
    return any(name in known and names.get(at) != name for at, name in other.items())
