"""Telling what a file is from its content. Only its start and its end are read."""

import os
import re
from enum import Enum

from ppal.datasets.images import SUFFIXES
from ppal.datasets.tables import find_header

DOCUMENT_SUFFIXES = (
    *(".json", ".jsonl", ".ndjson", ".geojson", ".manifest", ".xml"),
    *(".csv", ".tsv", ".yaml", ".yml", ".txt", ".names", ".labels"),
)

_SAMPLE = 2**16
_NAME_LISTS = ("classes.txt", "labels.txt", "class_names.txt", "_classes.txt")
_SHAPE_WORDS = frozenset(
    {"bbox", "bboxes", "boxes", "box2d", "bndbox", "boundingbox", "bounding_box", "xmin", "x_min", "x1", "polygon"}
    | {"points", "regions", "shape_attributes", "segments_info", "geometrytype", "coordinates", "robndbox", "box"}
)
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?")


class Kind(Enum):
    """Each value is what messages call the kind."""

    COCO = "COCO"
    LABEL_STUDIO = "Label Studio"
    CVAT = "CVAT"
    VOC = "VOC"
    LABELME = "labelme"
    CREATE_ML = "Create ML"
    CREATE_ML_IMAGE = "Create ML per-image"
    BOX_TABLE = "box CSV"
    CLASS_TABLE = "class CSV"
    YOLO = "YOLO label"
    YOLO_DATA = "YOLO data"
    CLASS_NAMES = "class list"
    IMAGE_LIST = "image list"
    RESULTS = "detection results"
    FOREIGN = "unknown format"  # it seems to hold shapes
    OTHER = "other"


SIDECARS = (Kind.VOC, Kind.LABELME, Kind.CREATE_ML_IMAGE)  # each names its one image and its classes


def kind_of(path: str) -> Kind:
    stem, _, suffix = path.rpartition("/")[2].lower().rpartition(".")
    if suffix in ("names", "labels") or f"{stem}.{suffix}" in _NAME_LISTS:
        return Kind.YOLO if _text_kind(_sample(path, 256)) is Kind.YOLO else Kind.CLASS_NAMES
    if suffix == "txt":
        return _text_kind(_sample(path, 256))
    text = _sample(path, _SAMPLE)
    if suffix == "xml":
        return _xml_kind(text)
    if suffix in ("yaml", "yml"):
        keys = set(re.findall(r"""(?m)(?:^|[{,] *)["']?(\w+)["']? *:""", text.replace("\r", "\n")))
        is_data = stem == "data" or "names" in keys or ("nc" in keys and "backbone" not in keys)  # a model's has nc too
        return Kind.YOLO_DATA if is_data else Kind.OTHER
    if suffix in ("csv", "tsv"):
        return _table_kind(text)
    kind = _json_kind(text, path, stem)
    return kind if suffix == "json" or kind is Kind.OTHER else Kind.FOREIGN


def has_scores(path: str, kind: Kind) -> bool:
    """Whether the file's boxes seem to be a model's. Label Studio keeps a model's apart from people's."""
    text = _sample(path, _SAMPLE)
    if kind is Kind.BOX_TABLE:
        header = find_header(text.splitlines(keepends=True))
        return header is not None and "score" in header.columns
    text += _sample(path, _SAMPLE, from_end=True)
    return kind in (Kind.COCO, Kind.CREATE_ML) and bool(re.search(r'"(score|confidence)"\s*:\s*0\.\d', text))


def _sample(path: str, size: int, from_end: bool = False) -> str:
    """ASCII is all that tells a kind. A file in the wrong encoding is still told, so that its reader can say so."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123  (a hot path)
            if from_end:
                file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            return file.read(size).replace(b"\0", b"").decode("ascii", "ignore")
    except OSError:
        return ""


def _json_kind(text: str, path: str, stem: str) -> Kind:
    is_list = bool(re.match(r"[^{]*?\[", text))
    end = _sample(path, _SAMPLE, from_end=True) if len(text) > _SAMPLE // 4 else ""
    written = re.findall(r'"(\w+)"\s*:', text + end)
    keys = set(map(str.lower, written))
    if "shapes" in keys and keys & {"imagepath", "imagedata", "imagewidth", "shape_type"}:
        return Kind.LABELME
    if is_list and ({"data", "annotations"} <= keys or {"annotation_id", "annotator"} <= keys):
        return Kind.LABEL_STUDIO
    if is_list and keys & {"image", "imagefilename"} and keys & {"annotations", "annotation"} and "bbox" not in keys:
        images = re.findall(r'(?i)"image(?:filename)?"\s*:', text)
        own = len(images) == 1 and not stem.startswith(("_annotations", "annotations"))
        return Kind.CREATE_ML_IMAGE if own else Kind.CREATE_ML
    if is_list and {"bbox", "score"} <= keys:
        return Kind.RESULTS
    if not is_list:
        if {"data", "annotations", "result"} <= keys and "images" not in keys:
            return Kind.LABEL_STUDIO
        of_other_task = "segments_info" in keys or ("caption" in keys and "bbox" not in keys)
        sections = keys & {"images", "annotations", "categories"}
        # A large file's middle section may lie outside the sample.
        if ({"images", "annotations"} <= keys or (end and sections)) and not of_other_task:
            return Kind.COCO if not stem.startswith("image_info") else Kind.OTHER
        if stem.startswith("instances"):
            return Kind.COCO
    return Kind.FOREIGN if keys & _SHAPE_WORDS else Kind.OTHER


def _xml_kind(text: str) -> Kind:
    text = re.sub(r"(?s)<!--.*?(?:-->|\Z)", "", text)
    root = re.search(r"<(?:\w+:)?(\w+)", text)
    if root and root[1] in ("annotation", "annotations"):
        return Kind.VOC if root[1] == "annotation" else Kind.CVAT
    return Kind.FOREIGN if set(re.findall(r'(?<=<)\w+|\b\w+(?==")', text.lower())) & _SHAPE_WORDS else Kind.OTHER


def _table_kind(text: str) -> Kind:
    lines = text.splitlines(keepends=True)[:200]
    if header := find_header(lines):
        return Kind.BOX_TABLE if header.has_shapes else Kind.CLASS_TABLE
    titles = set(re.findall(r"\w+", "".join(lines[:1]).lower()))
    headless = _text_kind("".join(lines[:1])) is Kind.FOREIGN
    return Kind.FOREIGN if headless or titles & {*_SHAPE_WORDS, "region_shape_attributes"} else Kind.OTHER


def _text_kind(text: str) -> Kind:
    lines = [line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#")]
    if not lines:
        return Kind.OTHER
    if lines[0].lower().endswith(SUFFIXES):
        return Kind.IMAGE_LIST
    if len(words := lines[0].split()) >= 5 and all(map(_NUMBER.fullmatch, words[:5])):
        return Kind.YOLO
    # KITTI, DOTA, VisDrone and the like, some of which start with a header
    numbers = (sum(map(bool, map(_NUMBER.fullmatch, re.split(r"[\s,;]+", line)))) for line in lines[:3])
    return Kind.FOREIGN if max(numbers) >= 4 else Kind.OTHER
