"""A batch as CVAT imports it: COCO 1.0, and CVAT for images 1.1."""

import json
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring
from zipfile import ZIP_DEFLATED, ZipFile

from ppal.datasets import tidy
from ppal.datasets.coco import encode_coco
from ppal.datasets.frames import UNKNOWN
from ppal.files import atomic, write_bytes
from ppal.labeling.batch import Batch, colour


def write_archives(batch: Batch, files: list[Path], folder: Path) -> None:
    names, classes = [file.name for file in files], tuple(map(tidy, batch.classes))
    kind = "tag" if batch.task == "classification" else "any"
    labels = [{"name": name, "color": colour(number), "type": kind} for number, name in enumerate(classes)]
    labels.append({"name": UNKNOWN, "color": "#808080", "type": "tag"})
    raw = json.dumps([label | {"attributes": []} for label in labels], indent=2, ensure_ascii=False)
    write_bytes(folder / "cvat-labels.json", raw.encode())
    _write(folder / "cvat-xml.zip", "annotations.xml", _xml(batch, names, labels), "images", files)
    if batch.task == "detection":  # COCO's instances have no tags
        sent = replace(batch.sent, images=replace(batch.images, names=names), classes=classes)
        _write(
            folder / "cvat-coco.zip", "annotations/instances_default.json", encode_coco(sent), "images/default", files
        )


def _write(path: Path, name: str, annotations: bytes, images: str, files: list[Path]) -> None:
    with atomic(path) as scratch, ZipFile(scratch, "w", strict_timestamps=False) as archive:
        archive.writestr(name, annotations, ZIP_DEFLATED)
        for file in files:
            archive.write(file, f"{images}/{file.name}")


def _xml(batch: Batch, names: list[str], labels: list[dict[str, str]]) -> bytes:
    def fill(parent: Element, texts: dict[str, str]) -> Element:
        for tag, text in texts.items():
            SubElement(parent, tag).text = text
        return parent

    root = fill(Element("annotations"), {"version": "1.1"})
    task = SubElement(SubElement(root, "meta"), "task")
    listing = SubElement(
        fill(task, {"name": tidy(batch.name), "size": str(len(names)), "mode": "annotation"}), "labels"
    )
    for label in labels:
        fill(SubElement(listing, "label"), label | {"attributes": ""})
    for row, (name, (width, height)) in enumerate(zip(names, batch.images.sizes.tolist(), strict=True)):
        image = SubElement(root, "image", id=str(row), name=name, width=str(width), height=str(height))
        for label_name, box, _ in batch.suggested[row]:
            shape = {"label": tidy(label_name), "source": "auto"}
            if batch.task == "detection":
                corners = {key: f"{value:.2f}" for key, value in zip(("xtl", "ytl", "xbr", "ybr"), box, strict=True)}
                shape |= corners | {"occluded": "0", "z_order": "0"}
            SubElement(image, "box" if batch.task == "detection" else "tag", shape)
    indent(root)
    return tostring(root, encoding="utf-8", xml_declaration=True)
