"""CSV files as people save them: finding the separator, the header and the columns."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ppal.datasets.images import SUFFIXES
from ppal.datasets.records import Problem, read_text
from ppal.datasets.split_names import split_of
from ppal.errors import PpalError

# Each column's titles, in lower case and without punctuation. The earlier title wins.
_TITLES = {
    "path": "path file filename filepath image imagepath imagename imagefile imgpath imgname img imageid",
    "label": "label class classname category target labelname categoryname classlabel",
    "split": "split subset set",
    "xmin": "xmin x1 xtl minx",
    "ymin": "ymin y1 ytl miny",
    "xmax": "xmax x2 xbr maxx right",
    "ymax": "ymax y2 ybr maxy bottom",
    "left": "left bboxx bboxleft x",
    "top": "top bboxy bboxtop y",
    "centre x": "xcenter xcentre centerx centrex cx xc",
    "centre y": "ycenter ycentre centery centrey cy yc",
    "box width": "bboxwidth boxwidth bboxw w",
    "box height": "bboxheight boxheight bboxh h",
    "width": "width",
    "height": "height",
    "image width": "imagewidth imgwidth",
    "image height": "imageheight imgheight",
    "bbox": "bbox box boxes",
    "ignored": "difficult iscrowd isgroupof",
    "score": "score confidence conf",
    "class number": "classid categoryid labelid",
    "row number": "id index unnamed0",
}
_RETINANET = "path", "xmin", "ymin", "xmax", "ymax", "label"  # keras-retinanet's columns, which have no header


@dataclass(frozen=True)
class Header:
    separator: str
    columns: dict[str, int]
    titles: list[str]  # empty if the file has no header
    line: int  # the rows come after this line

    @property
    def has_shapes(self) -> bool:
        return any(name in self.columns for name in ("xmin", "left", "centre x", "bbox"))


@dataclass(frozen=True)
class Row:
    place: str
    split: str
    cells: dict[str, str]


def find_header(lines: list[str]) -> Header | None:
    """The header among the first rows, below any title. None for a table of other things than labels."""
    for separator in ",;\t|":
        try:
            rows = list(islice(_rows(lines, separator), 20))
        except PpalError:
            continue
        for line, cells in rows:
            header = Header(separator, _columns(cells), cells, line)
            if "path" in header.columns and ("label" in header.columns or header.has_shapes):
                return header
        first = rows[0][1] if rows else [""]
        if first[0].lower().endswith(SUFFIXES):
            if len(first) == 2:
                return Header(separator, {"path": 0, "label": 1}, [], 0)
            if len(first) == 6 and all(re.fullmatch(r"[-\d.]*", cell) for cell in first[1:5]):
                return Header(separator, {name: at for at, name in enumerate(_RETINANET)}, [], 0)
    return None


def read_table(path: Path, split: str) -> tuple[Header, list[Row], list[Problem]]:
    """The header, the sound rows, and the faults of the others. A row is in `split` unless it states its own."""
    lines = read_text(path).splitlines(keepends=True)
    if not (header := find_header(lines)):
        raise PpalError(f"{path}: found no header with the columns 'path' and 'label'")
    rows, problems = [], []
    width = len(header.titles or header.columns)
    try:
        for line, cells in _rows(lines, header.separator):
            if line <= header.line or cells == header.titles:
                continue
            named = {key: cells[at] if at < len(cells) else "" for key, at in header.columns.items()}
            named["path"] = named["path"].replace("\\", "/")
            row = Row(f"line {line}", split_of(named["split"]) if "split" in named else split, named)
            faults = {
                "more values than columns; quote a value that holds the separator": any(cells[width:]),
                "a line break within a value; is a quote left open?": "\n" in named["path"] + named.get("label", ""),
                "no path": not named["path"],
                f"the split {named.get('split')!r} is not train, val or test": "split" in named and not row.split,
            }
            if fault := next((message for message, found in faults.items() if found), None):
                problems.append(Problem(str(path), row.place, fault, fatal=True))
            else:
                rows.append(row)
    except PpalError as error:
        raise PpalError(f"{path}: {error}") from error
    return header, rows, problems


def _rows(lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if "".join(row).strip():
                yield reader.line_num, [cell.strip() for cell in row]
    except csv.Error as error:
        raise PpalError(f"line {reader.line_num}: {error}") from error


def _columns(cells: list[str]) -> dict[str, int]:
    titles = ["".join(filter(str.isalnum, cell.lower())) for cell in cells]
    unnumbered = ["".join(filter(str.isalpha, title)) for title in titles]
    columns = {}
    for key, names in _TITLES.items():
        among = unnumbered if key in ("path", "label", "split") else titles
        if found := [among.index(name) for name in names.split() if name in among]:
            columns[key] = found[0]
    return columns
