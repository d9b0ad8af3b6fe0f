"""Classification data in image files: class folders, a CSV of paths and labels, and Tiny-ImageNet's validation list."""

import csv
import os
from pathlib import Path

from ppal.datasets.folders import files_in
from ppal.datasets.images import SUFFIXES
from ppal.datasets.records import Box, Part, Problem, Record, read_lines, read_text, split_of
from ppal.errors import PpalError

_COLUMNS = {
    "path": ("path", "file", "filename", "filepath", "image", "imagepath", "imagename"),
    "label": ("label", "class", "classname", "category", "target"),
    "split": ("split", "subset", "set"),
}


def _part(split: str, source: Path, rows: list[tuple[str, Path, str, str]]) -> Part:
    """From (name, image, label, place). A class label is one box that is the whole image."""
    records = [
        Record(name, str(image), str(source), [Box(label, (0, 0, 1, 1), place)], relative=True)
        for name, image, label, place in rows
    ]
    return Part(split, source, sorted({row[2] for row in rows}), records, task="classification")


def read_class_folders(root: Path, split: str, folders: list[Path]) -> Part:
    """Each of `folders` holds one class's images, at any depth."""
    images = ((folder.name, image) for folder in folders for image in files_in(folder, SUFFIXES, deep=True))
    return _part(split, root, [(image.relative_to(root).as_posix(), image, label, "") for label, image in images])


def read_tiny_imagenet_val(path: Path) -> Part:
    """`val_annotations.txt`: a file name and its class start each line."""
    rows = []
    for number, line in read_lines(path):
        if len(words := line.split()) < 2:
            raise PpalError(f"{path}: line {number}: expected a file name and a class")
        rows.append((words[0], path.parent / "images" / words[0], words[1], f"line {number}"))
    return _part("val", path, rows)


def read_csv(path: Path, split: str = "train") -> list[Part]:
    """Rows of a path and a label, and perhaps a split. Paths count from the file's folder."""
    if not (table := label_table(path)):
        raise PpalError(f"{path}: found no header with the columns 'path' and 'label'")
    columns, rows = table
    splits: dict[str, list[tuple[str, Path, str, str]]] = {}
    problems = []
    for number, cells in rows:
        row = {key: cells[at] if at < len(cells) else "" for key, at in columns.items()}
        name, place = row["path"].replace("\\", "/"), f"line {number}"
        where = split_of(row["split"]) if "split" in row else split
        faults = {
            "more values than columns; quote a value that holds the separator": row["beyond"],
            "a line break within a value; is a quote left open?": "\n" in name + row["label"],
            "no path": not name,
            "no label": not row["label"],
            f"the split {row.get('split')!r} is not train, val or test": not where,
        }
        if fault := next((message for message, found in faults.items() if found), None):
            problems.append(Problem(str(path), place, fault, fatal=True))
        else:
            image = Path(os.path.normpath(path.parent / name))
            splits.setdefault(str(where), []).append((name, image, row["label"], place))
    parts = [_part(name, path, found) for name, found in splits.items()] or [_part(split, path, [])]
    parts[0].problems = problems
    return parts


def label_table(path: Path) -> tuple[dict[str, int], list[tuple[int, list[str]]]] | None:
    """Where each column is, and the rows below the header with their line numbers. None for a table of other things."""
    lines = read_text(path).splitlines(keepends=True)
    for delimiter in ",;\t|":
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()]
        except csv.Error as error:
            raise PpalError(f"{path}: line {reader.line_num}: {error}") from error
        for index, (_, cells) in enumerate(rows[:20]):
            titles = ["".join(filter(str.isalpha, cell.lower())) for cell in cells]
            found = {key: [titles.index(n) for n in names if n in titles] for key, names in _COLUMNS.items()}
            if found["path"] and found["label"]:
                if {"xmin", "bbox", "x"} & set(titles):
                    raise PpalError(f"{path}: holds boxes; for detection, use COCO, VOC or YOLO files")
                columns = {key: at[0] for key, at in found.items() if at} | {"beyond": len(cells)}
                return columns, [row for row in rows[index + 1 :] if row[1] != cells]
        if rows and len(rows[0][1]) == 2 and rows[0][1][0].lower().endswith(SUFFIXES):
            return {"path": 0, "label": 1, "beyond": 2}, rows
    return None
