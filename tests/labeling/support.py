"""A batch of awkward images, and what tools make of it."""

import json
import math

import numpy as np
from PIL import Image, ImageDraw

from ppal import Predictions, datasets
from ppal.labeling import Batch, write_batch

WIDTH, HEIGHT = 320, 200
CLASSES = ("red", 'blue <&> "$5"')
BOXES = [(0, [20.126, 30.5, 120.0, 110.254]), (1, [180.0, 90.0, 300.0, 180.0])]
NAMES = [
    "0001.jpg",
    "=1+1.png",
    "cmyk.JPG",
    "deep.tif",
    "night/0001.jpg",
    "night/b é 猫.webp",
    "rgba.png",
    "turned.jpg",
]


def draw_images(root):
    """Each shows a red and a blue rectangle at `BOXES`, once it is upright."""
    (root / "night").mkdir(parents=True)
    for shade, name in enumerate(NAMES):
        image, exif = Image.new("RGB", (WIDTH, HEIGHT), (200 + 5 * shade,) * 3), Image.Exif()
        for (_, box), ink in zip(BOXES, ("#e00000", "#0000e0"), strict=True):
            ImageDraw.Draw(image).rectangle(box, ink)
        if name == "turned.jpg":
            image, exif[0x0112] = image.rotate(90, expand=True), 6
        elif name == "deep.tif":
            image = Image.fromarray(np.asarray(image.convert("L"), np.uint16) * 16)
        image.convert({"cmyk.JPG": "CMYK", "rgba.png": "RGBA"}.get(name, image.mode)).save(root / name, exif=exif)


def sent_batch(place, task="detection", name="batch-001-1f2e3d4c", classes=CLASSES):
    """Written to `place / "batch"`. The second image has no pre-annotations."""
    if not (place / "images").exists():
        draw_images(place / "images")
    images = datasets.scan(place / "images").images
    each = BOXES if task == "detection" else BOXES[:1]
    counts = [0 if row == 1 else len(each) for row in range(len(images))]
    labels, boxes = zip(*each * (len(images) - 1), strict=True)
    boxes = boxes if task == "detection" else None
    table = Predictions(images.names, counts, labels, [0.9] * len(labels), boxes=boxes, num_classes=len(classes))
    batch = Batch(name, task, classes, images, table, [{"dcus": 1 / (row + 1)} for row in range(len(images))])
    write_batch(batch, place / "batch", place / "images")
    return batch


def rectangle(label, x, y, width, height, rotation=0, size=(WIDTH, HEIGHT)):
    """A result as Label Studio's editor writes it, from pixels."""
    value = dict(x=x / size[0], y=y / size[1], width=width / size[0], height=height / size[1])
    value = {key: 100 * share for key, share in value.items()} | dict(rotation=rotation, rectanglelabels=[label])
    ids = dict(id=f"r{x}-{y}", from_name="label", to_name="image", type="rectanglelabels")
    return ids | dict(original_width=size[0], original_height=size[1], value=value)


def choice(name, control="label"):
    return dict(from_name=control, to_name="image", type="choices", value=dict(choices=[name]))


def turned_30_degrees(x, y, width, height):
    """The enclosing box of one that is turned clockwise about its top left corner."""
    cos, sin = math.sqrt(3) / 2, 0.5
    return [x - height * sin, y, x + width * cos, y + width * sin + height * cos]


def by_image(answers):
    return {answer.image: answer for answer in answers.answers}


def assert_boxes(found, expected, tolerance=0.01):
    """Both are lists of (class, x1, y1, x2, y2, ...), in the same order."""
    assert [box[0] for box in found] == [box[0] for box in expected], found
    np.testing.assert_allclose([box[1:5] for box in found], [box[1:5] for box in expected], atol=tolerance)


def tasks_in(folder):
    return json.loads((folder / "label-studio/tasks.json").read_text())


SUGGESTED = [(CLASSES[label], *box) for label, box in BOXES]
