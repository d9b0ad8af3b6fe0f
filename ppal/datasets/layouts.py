"""Telling a data set's format and splits from its folder."""

import os
import re
from pathlib import Path

from ppal.datasets.classes import label_table, read_class_folders, read_csv, read_tiny_imagenet_val
from ppal.datasets.coco import read_coco
from ppal.datasets.cvat import is_cvat, read_cvat
from ppal.datasets.documents import parse_json
from ppal.datasets.folders import files_in, folders_in
from ppal.datasets.images import SUFFIXES
from ppal.datasets.label_studio import is_label_studio
from ppal.datasets.label_studio_tasks import read_label_studio
from ppal.datasets.masks import read_cityscapes, read_mask_folders
from ppal.datasets.packed import read_packed
from ppal.datasets.records import Part, read_bytes, split_of
from ppal.datasets.voc import read_voc
from ppal.datasets.yolo import read_names, read_yaml, read_yolo
from ppal.errors import PpalError, some


def read(path: Path) -> list[Part]:
    """Read a folder or an annotation file of any supported layout; `data/README.md` lists them."""
    given, path = path, Path(os.path.abspath(path.expanduser()))  # noqa: PTH100  (links stay as they are)
    if not path.exists():
        raise PpalError(f"{given}: no such file or folder")
    if path.is_dir():
        detection = _yolo_yaml, _voc_devkit, _voc_root, _coco, _yolo_names, _xml_folders, _coco_deeper
        masks = read_cityscapes, read_mask_folders
        for layout in (read_packed, _tiny_imagenet, *detection, _tables, *masks, _class_folders):
            if parts := layout(path):
                return parts
    elif path.suffix.lower() == ".json":
        return [_read_json(path, "train")]
    elif path.suffix.lower() == ".xml":
        return read_cvat(path, "train")
    elif path.suffix.lower() in (".yaml", ".yml"):
        return read_yaml(path)
    elif path.suffix.lower() in (".csv", ".tsv"):
        return read_csv(path)
    elif path.suffix.lower() in (".gz", ".tgz", ".tar", ".zip"):
        raise PpalError(f"{given}: unpack the archive first")
    elif path.parent.parent.name == "ImageSets":
        return [read_voc(path.parents[2] / "Annotations", "train", path)]
    raise PpalError(
        f"{given}: found no labels: no COCO, VOC, YOLO, CVAT or Label Studio files, masks, class folders or CSV"
    )


def _by_split(root: Path, sources: list[Path]) -> dict[str, Path]:
    """Files or folders by the split that their names tell. A single source is the training set, whatever its name."""
    if len(sources) == 1:
        return {"train": sources[0]}
    splits = [split_of(*reversed(source.relative_to(root).parts)) for source in sources]
    if None in splits or len(set(splits)) < len(splits):
        listed = some(source.relative_to(root) for source in sources)
        raise PpalError(f"{root}: cannot tell the splits of {listed}; name one with --data and one with --val-data")
    return {str(split): source for split, source in zip(splits, sources, strict=True)}


def _read_json(path: Path, split: str) -> Part:
    if is_label_studio(data := read_bytes(path)):
        return read_label_studio(path, split, parse_json(data, path))
    return read_coco(path, split, data)


def _yolo_yaml(root: Path) -> list[Part]:
    files = files_in(root, (".yaml", ".yml"))
    files = [path for path in files if path.stem == "data"] or [path for path in files if b"names" in read_bytes(path)]
    if len(files) > 1:
        raise PpalError(f"{root}: holds {some(path.name for path in files)}; name the one to read")
    return read_yaml(files[0]) if files else []


def _yolo_names(root: Path) -> list[Part]:
    files = [*files_in(root, (".names",)), *root.glob("classes.txt"), *root.glob("labels/classes.txt")]
    if not files or not any(path not in files for path in files_in(root, (".txt",), deep=True)):
        return []
    inner = {folder.name for place in (root, *folders_in(root)) for folder in folders_in(place)}
    if "masks" in inner and "labels" not in inner:  # the other text files are then notes or lists
        return []
    lists = [path for path in files_in(root, (".txt",)) if re.fullmatch("train|val|valid|test", path.stem.lower())]
    top = root / "images" if (root / "images").is_dir() else root
    sources = lists or [folder for folder in folders_in(top) if split_of(folder.name)] or [top]
    return [read_yolo(source, split, read_names(files[0])) for split, source in _by_split(root, sources).items()]


def _voc_devkit(root: Path) -> list[Part]:
    """The usual 07+12 protocol: both years' trainval, and the test set of 2007."""
    root = root / "VOCdevkit" if (root / "VOCdevkit").is_dir() else root
    years = [root / year for year in ("VOC2007", "VOC2012") if (root / year).is_dir()]
    if len(years) < 2:
        return _voc_root(years[0]) if years else []
    sets = [(years[0], "trainval"), (years[1], "trainval"), (years[0], "test")]
    return [read_voc(year / "Annotations", split, year / f"ImageSets/Main/{split}.txt") for year, split in sets]


def _voc_root(root: Path) -> list[Part]:
    folder = root / "Annotations"
    if not files_in(folder, (".xml",)):
        return []
    lists = {split: root / f"ImageSets/Main/{split}.txt" for split in ("trainval", "train", "val", "test")}
    lists = {split: path for split, path in lists.items() if path.is_file() and path.stat().st_size}
    if "trainval" in lists and ("test" in lists or "train" not in lists):
        splits = ["trainval", "test"]
    else:
        splits = ["train", "val", "test"] if "train" in lists else []
    return [read_voc(folder, split, lists[split]) for split in splits if split in lists] or [read_voc(folder, "train")]


def _xml_folders(root: Path) -> list[Part]:
    """VOC's files, one an image, or CVAT's, one a split."""
    splits = [folder for folder in folders_in(root) if split_of(folder.name)]
    for places in ([root], folders_in(root), [inner for folder in splits for inner in folders_in(folder)]):
        if sources := [place for place in places if files_in(place, (".xml",))]:
            firsts = [files_in(source, (".xml",))[0] for source in sources]
            if any(map(is_cvat, firsts)):
                files = [path for source in sources for path in files_in(source, (".xml",)) if is_cvat(path)]
                return [part for split, path in _by_split(root, files).items() for part in read_cvat(path, split)]
            return [read_voc(source, split) for split, source in _by_split(root, sources).items()]
    return []


def _coco(root: Path) -> list[Part]:
    """JSON files in `annotations/`, in a folder for each split, or at the top."""
    splits = [folder for folder in folders_in(root) if split_of(folder.name)]
    for places in ([root / "annotations"], splits, [root]):
        files = [path for place in places for path in files_in(place, (".json",))]
        named = [path for path in files if path.name.startswith("instances")]
        if files := named or [path for path in files if b'"annotations"' in read_bytes(path)]:
            return [_read_json(path, split) for split, path in _by_split(root, files).items()]
    return []


def _coco_deeper(root: Path) -> list[Part]:
    files = sorted([*root.glob("*/instances*.json"), *root.glob("*/*/instances*.json")])
    return [read_coco(path, split) for split, path in _by_split(root, files).items()]


def _tiny_imagenet(root: Path) -> list[Part]:
    listing = root / "val/val_annotations.txt"
    if not listing.is_file():
        return []
    classes = [
        folder for folder in folders_in(root / "val") if folder.name != "images"
    ]  # users often sort it into these
    val = read_class_folders(root / "val", "val", classes) if classes else read_tiny_imagenet_val(listing)
    return [read_class_folders(root / "train", "train", folders_in(root / "train")), val]


def _class_folders(root: Path) -> list[Part]:
    """A folder for each class, at the top or within a folder for each split."""

    def classes(folder: Path) -> list[Path]:
        inner = [path for path in folders_in(folder) if files_in(path, SUFFIXES, deep=True)]
        other_layout = any(path.name.lower() in ("images", "jpegimages") for path in inner)  # such as images and masks
        return [] if other_layout else inner

    splits = [folder for folder in folders_in(root) if split_of(folder.name) and classes(folder)]
    sources = _by_split(root, splits or [root])
    names = [folder.name for folder in classes(sources.get("train", root))]
    if len(names) < 2 or all(map(split_of, names)):
        return []
    return [read_class_folders(source, split, classes(source)) for split, source in sources.items()]


def _tables(root: Path) -> list[Part]:
    """Tried before class folders: beside a table of labels, folders may be mere batches."""
    files = [path for path in files_in(root, (".csv", ".tsv")) if label_table(path)]
    return [part for split, path in _by_split(root, files).items() for part in read_csv(path, split)]
