"""Pascal VOC's XML, one file an image."""

from pathlib import Path, PureWindowsPath
from xml.etree.ElementTree import Element

from ppal.datasets.documents import parse_xml
from ppal.datasets.folders import files_in
from ppal.datasets.images import SUFFIXES
from ppal.datasets.records import Box, Part, Problem, Record, flag, number, read_bytes, read_lines, stated_size
from ppal.errors import PpalError


def read_voc(folder: Path, split: str, image_set: Path | None = None) -> Part:
    """Read the XML files of `folder`, or those that the file `image_set` lists."""
    files = {path.stem: path for path in files_in(folder, (".xml",))}
    if image_set:
        # In some lists a line is a path to the image.
        stems = (line if line in files else PureWindowsPath(line).stem for _, line in read_lines(image_set))
        files = {stem: files.get(stem, folder / f"{stem}.xml") for stem in stems}
    nearby = [folder, *(root / name for root in [folder, *folder.parents[:2]] for name in ("JPEGImages", "images"))]
    images = next(filter(None, (files_in(place, SUFFIXES) for place in nearby)), [])
    by_name, by_stem = {path.name: path for path in images}, {path.stem: path for path in images}

    part = Part(split, image_set or folder, [], [])
    for stem, path in files.items():
        try:
            root = _parse(path)
        except PpalError as error:
            part.problems.append(Problem("", "", str(error), fatal=True))
            continue
        # <filename> goes stale when files are renamed, so the XML file's own name decides.
        stated = PureWindowsPath(root.findtext("filename", "").strip() or f"{stem}.jpg")
        image = by_name.get(stem + stated.suffix) or by_stem.get(stem) or by_name.get(stated.name)
        image = image or (images[0].parent if images else folder) / stated.name
        boxes: list[Box] = []
        record = Record(image.name, str(image), str(path), boxes)
        place = "size"
        try:
            record.size = stated_size(*(root.findtext(f"size/{side}", "").strip() for side in ("width", "height")))
            for index, item in enumerate(root.findall("object"), 1):
                place = f"object {index}"
                boxes.append(_box(item, place))
        except PpalError as error:
            part.problems.append(Problem(str(path), place, str(error), fatal=True))
        part.records.append(record)
    part.classes = sorted({box.label for record in part.records for box in record.boxes})
    return part


def _parse(path: Path) -> Element:
    root = parse_xml(read_bytes(path), path)
    if root.tag != "annotation":
        raise PpalError(f"{path}: not a VOC file: its root is <{root.tag}>, not <annotation>")
    return root


def _box(item: Element, place: str) -> Box:
    label = item.findtext("name", "").strip()
    if not label:
        raise PpalError("name is missing")
    # VOC counts pixels from 1. As in MMDetection, all four corners move, and the VOC metric counts both ends.
    x1, y1, x2, y2 = (number(item.findtext(f"bndbox/{tag}"), tag) - 1 for tag in ("xmin", "ymin", "xmax", "ymax"))
    return Box(label, (x1, y1, x2, y2), place, flag(item.findtext("difficult"), "difficult"))
