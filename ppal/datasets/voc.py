"""Pascal VOC's XML, one file an image, and the lists of its splits."""

from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element

from ppal.datasets.dataset import base_name
from ppal.datasets.documents import parse_xml
from ppal.datasets.folders import files_in
from ppal.datasets.frames import Frame
from ppal.datasets.gallery import stem_of
from ppal.datasets.inventory import Inventory
from ppal.datasets.pairing import common_folder, read_sidecars
from ppal.datasets.records import Box, Part, Problem, flag, number, read_bytes, read_lines, stated_size
from ppal.datasets.split_names import split_named
from ppal.errors import PpalError, some

YEARS = ("VOC2007", "VOC2012")


def read_voc(inventory: Inventory, files: list[str]) -> list[Part]:
    """The splits are those of the nearest `ImageSets` folder above each file, or else those that folders tell."""
    by_folder: dict[str, list[str]] = defaultdict(list)
    for file in files:
        by_folder[file.rpartition("/")[0]].append(file)
    homes: dict[Path | None, list[str]] = defaultdict(list)
    for folder, own in by_folder.items():
        above = (home for home in (Path(folder), *Path(folder).parents) if home.is_relative_to(inventory.root))
        homes[next((home for home in above if (home / "ImageSets").is_dir()), None)] += own
    is_devkit = {home.name for home in homes if home} >= set(YEARS)
    parts = []
    for home, own in homes.items():
        found = _read_splits(inventory, own, home, is_devkit) if home else read_sidecars(inventory, own, parse_voc)
        parts += found
    return parts


def read_voc_list(path: Path) -> list[Part]:
    """The images that one list in `ImageSets/Main/` names."""
    inventory = Inventory(path.parents[2])
    files = [str(file) for file in files_in(inventory.root / "Annotations", (".xml",), deep=True)]
    return read_sidecars(inventory, _listed(path, files, inventory.root), parse_voc, "train")


def parse_voc(path: Path) -> Frame:
    root = parse_xml(read_bytes(path), path)
    if root.tag != "annotation":
        raise PpalError(f"not a VOC file: its root is <{root.tag}>, not <annotation>")
    frame, place = Frame(root.findtext("filename", "").strip().replace("\\", "/"), ""), "size"
    try:
        frame.size = stated_size(*(root.findtext(f"size/{side}", "").strip() for side in ("width", "height")))
        for index, item in enumerate(root.findall("object"), 1):
            place = f"object {index}"
            frame.boxes.append(_box(item, place))
    except PpalError as error:
        raise PpalError(f"{place}: {error}") from error
    # Nested images, each named by its path within `JPEGImages`, which its file repeats within `Annotations`.
    mirror = f"/Annotations/{frame.name.rpartition('.')[0]}.xml"
    if "/" in frame.name and str(path).endswith(mirror):
        image = Path(f"{str(path).removesuffix(mirror)}/JPEGImages/{frame.name}")
        frame.name = str(image) if image.is_file() else frame.name
    return frame


def _read_splits(inventory: Inventory, files: list[str], home: Path, is_devkit: bool) -> list[Part]:
    """With both years, this is the usual 07+12 protocol: each year's trainval, and the test set of 2007."""
    lists = files_in(home / "ImageSets/Main", (".txt",)) or files_in(home / "ImageSets", (".txt",))
    lists = [path for path in lists if split_named(path.stem)]
    splits: dict[str, list[str]] = defaultdict(list)
    for path in lists:
        splits[split_named(path.stem)] += _listed(path, files, home)
    known, notes = set(files), []
    if withheld := [stem_of(file) for file in splits["test"] if file not in known]:
        message = f"{len(withheld):,} test images ({some(withheld)}) have no annotation file; left out"
        notes.append(Problem(str(home / "ImageSets"), "", message))
        splits["test"] = [file for file in splits["test"] if file in known]
    if splits["trainval"] and (is_devkit or splits["test"] or not splits["train"]):
        chosen = ["trainval"] if is_devkit and home.name != YEARS[0] else ["trainval", "test"]
    else:
        chosen = ["train", "val", "test"]
        held = {*splits["val"], *splits["test"]}
        splits["train"] = splits["train"] or [file for file in files if file not in held]
    parts = [part for split in chosen for part in read_sidecars(inventory, splits[split], parse_voc, split)]
    for part in parts[:1]:
        part.problems += notes
        part.files += map(str, lists)
    return parts


def _listed(path: Path, files: list[str], home: Path) -> list[str]:
    """The XML file for each line of a list. A line is a stem, perhaps with folders, or the path of an image."""
    by_stem: dict[str, dict[str, str]] = defaultdict(dict)
    top = common_folder(files) if files else str(home / "Annotations")
    for file in files:
        by_stem[stem_of(file)][file[len(top) + 1 :].rpartition(".")[0]] = file
    listed: dict[str, None] = {}
    for line_number, written in read_lines(path):
        line = written.replace("\\", "/")
        line = line if base_name(line) in by_stem or "." not in base_name(line) else line.rpartition(".")[0]
        alike = by_stem.get(base_name(line), {})
        names = line.split("/")
        tails = ("/".join(names[start:]) for start in range(len(names)))
        found = next(([alike[tail]] for tail in tails if tail in alike), None) or list(alike.values())
        if len(found) > 1:
            raise PpalError(f"{path}: line {line_number}: {written!r} could be any of {some(alike)}; give its folder")
        listed[found[0] if found else f"{top}/{base_name(line)}.xml"] = None
    return list(listed)


def _box(item: Element, place: str) -> Box:
    label = item.findtext("name", "").strip()
    if not label:
        raise PpalError("name is missing")
    # VOC counts pixels from 1. As in MMDetection, all four corners move, and the VOC metric counts both ends.
    x1, y1, x2, y2 = (number(item.findtext(f"bndbox/{tag}"), tag) - 1 for tag in ("xmin", "ymin", "xmax", "ymax"))
    return Box(label, (x1, y1, x2, y2), place, flag(item.findtext("difficult"), "difficult"))
