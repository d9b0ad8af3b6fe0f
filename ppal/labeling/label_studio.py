"""Label Studio's tasks and labelling config."""

from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ppal.datasets import tidy
from ppal.datasets.documents import parse_xml
from ppal.datasets.frames import UNKNOWN
from ppal.errors import PpalError
from ppal.labeling.batch import Batch, colour

IMAGES = "label-studio/images"
# A project shows the predictions of one version only, and several batches may be out at once.
MODEL_VERSION = "ppal"

_TAGS = {"detection": ("RectangleLabels", "Label"), "classification": ("Choices", "Choice")}


def local_url(folder: Path, file: Path) -> str:
    """For a server whose document root is the folder above the batch's, wherever that is."""
    return "/data/local-files/?d=" + quote(f"{folder.resolve().name}/{IMAGES}/{file.name}", errors="surrogateescape")


def task(batch: Batch, row: int, url: str) -> dict[str, Any]:
    width, height = batch.images.sizes[row].tolist()
    results = []
    for number, (name, (x1, y1, x2, y2), score) in enumerate(batch.suggested[row]):
        result: dict[str, Any] = {"id": f"s{number}", "from_name": "label", "to_name": "image", "score": score}
        if batch.task == "classification":
            result.update(type="choices", value={"choices": [tidy(name)]})
        else:
            across = {"x": 100 * x1 / width, "width": 100 * (x2 - x1) / width}
            down = {"y": 100 * y1 / height, "height": 100 * (y2 - y1) / height}
            value = across | down | {"rotation": 0, "rectanglelabels": [tidy(name)]}
            result.update(type="rectanglelabels", value=value, original_width=width, original_height=height)
        results.append(result)
    data = {"image": url, "image_id": batch.images.names[row], "batch_id": batch.name}
    if not results:
        return {"data": data}
    score = sum(result["score"] for result in results) / len(results)
    return {"data": data, "predictions": [{"model_version": MODEL_VERSION, "score": score, "result": results}]}


def config(batch: Batch, current: str | None = None) -> str:
    """A new config, or `current` with the batch's classes added to it."""
    group, option = _TAGS[batch.task]
    view = parse_xml(current.encode(), "the project's labelling config") if current else Element("View")
    if not len(view):
        SubElement(view, "Image", name="image", value="$image", zoomControl="true")
        SubElement(view, group, name="label", toName="image")
        if batch.task == "detection":
            SubElement(view, "Choices", name="verdict", toName="image")
        SubElement(view[-1], "Choice", value=UNKNOWN, hint="The image is irrelevant, or of no known class")
    labels = view.find(f".//{group}[@name='label'][@toName='image']")
    if labels is None or view.find(".//Image[@name='image'][@value='$image']") is None:
        raise PpalError(f"the project's labelling config has no {group} 'label' on an Image 'image'; use a new project")
    known = {tidy(item.get("alias") or item.get("value", "")) for item in labels.iter(option)}
    for number, name in enumerate(map(tidy, batch.classes)):
        if name not in known:
            # In a value, $word would be replaced by the task's data. Results hold the alias.
            shown = (
                {"value": name.replace("$", "$\N{ZERO WIDTH SPACE}"), "alias": name} if "$" in name else {"value": name}
            )
            last = len(labels) - (len(labels) > 0 and labels[-1].get("value") == UNKNOWN)
            labels.insert(last, Element(option, shown | ({"background": colour(number)} if option == "Label" else {})))
    if current and known.issuperset(map(tidy, batch.classes)):
        return current
    indent(view)
    return tostring(view, encoding="unicode") + "\n"
