"""Tiny data sets, written as annotation tools write them. Image `i` has a cat, and a dog too if `i` is odd."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from ppal import datasets

SIZE = 80, 40
CLASSES = "cat", "dog"


def truth(i):
    return [("cat", [4 + i, 8, 24 + i, 20]), ("dog", [44, 10, 76, 30])][: 1 + i % 2]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")


def draw(folder, ids, name="{}.png"):
    """An image's first pixel says which it is, whatever its name."""
    folder.mkdir(parents=True, exist_ok=True)
    for at, i in enumerate(ids):
        pixels = np.random.default_rng(i).integers(0, 255, (*SIZE[::-1], 3), np.uint8)
        pixels[0, 0] = i
        Image.fromarray(pixels).save(folder / name.format(i, at=at), "PNG")


def yolo_text(i, order=CLASSES, tail=""):
    rows = (
        (order.index(label), (a + c) / 160, (b + d) / 80, (c - a) / 80, (d - b) / 40)
        for label, (a, b, c, d) in truth(i)
    )
    return "".join(" ".join(map(str, row)) + tail + "\n" for row in rows)


def voc_text(i, image):
    box = (
        "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
    )
    boxes = "".join(box.format(label, *(value + 1 for value in corners)) for label, corners in truth(i))
    return f"<annotation><filename>{image}</filename>{boxes}</annotation>"


def labelme_content(i, image):
    shapes = [dict(label=label, points=[box[2:], box[:2]], shape_type="rectangle") for label, box in truth(i)]
    return dict(flags={}, shapes=shapes, imagePath=image, imageData=None, imageWidth=80, imageHeight=40)


def create_ml_content(images):
    def box(label, x1, y1, x2, y2):
        return dict(label=label, coordinates=dict(x=(x1 + x2) / 2, y=(y1 + y2) / 2, width=x2 - x1, height=y2 - y1))

    return [dict(image=name, annotations=[box(label, *at) for label, at in truth(i)]) for i, name in images.items()]


def coco_content(images):
    boxes = [(i, label, *corners) for i in images for label, corners in truth(i)]
    return dict(
        images=[dict(id=i, file_name=name, width=80, height=40) for i, name in images.items()],
        categories=[dict(id=at, name=name) for at, name in enumerate(CLASSES)],
        annotations=[
            dict(image_id=i, category_id=CLASSES.index(label), bbox=[x1, y1, x2 - x1, y2 - y1])
            for i, label, x1, y1, x2, y2 in boxes
        ],
    )


def csv_text(images):
    rows = [",".join(map(str, (name, label, *box))) for i, name in images.items() for label, box in truth(i)]
    return "\n".join(["filename,class,xmin,ymin,xmax,ymax", *rows])


def cvat_text(images):
    box = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'
    boxes = {name: "".join(box.format(label, *at) for label, at in truth(i)) for i, name in images.items()}
    return (
        "<annotations>" + "".join(f'<image name="{n}">{text}</image>' for n, text in boxes.items()) + "</annotations>"
    )


def label_studio_content(images):
    def result(label, x1, y1, x2, y2):
        value = dict(x=x1 / 0.8, y=y1 / 0.4, width=(x2 - x1) / 0.8, height=(y2 - y1) / 0.4, rectanglelabels=[label])
        return dict(type="rectanglelabels", value=value)

    return [
        dict(
            data=dict(image=f"/data/upload/1/0a1b2c3d-{name}"),
            annotations=[dict(result=[result(label, *box) for label, box in truth(i)])],
        )
        for i, name in images.items()
    ]


SIDECARS = {
    "yolo": (".txt", lambda i, image: yolo_text(i)),
    "voc": (".xml", voc_text),
    "labelme": (".json", labelme_content),
    "labelimg-create-ml": (".json", lambda i, image: create_ml_content({i: image})),
}
LISTINGS = {
    "coco": (".json", coco_content),
    "create-ml": (".json", create_ml_content),
    "csv": (".csv", csv_text),
    "cvat": (".xml", cvat_text),
    "label-studio": (".json", label_studio_content),
}


def annotate(form, images, labels, ids, name="{}.png"):
    """Draw the images in the folder `images`, and put their labels in the folder `labels`."""
    draw(images, ids, name)
    names = {i: name.format(i, at=at) for at, i in enumerate(ids)}
    if form in LISTINGS:
        suffix, content = LISTINGS[form]
        write(labels / f"annotations{suffix}", content(names))
        return
    suffix, content = SIDECARS[form]
    for i, image in names.items():
        write(labels / Path(image).with_suffix(suffix), content(i, image))
    if form == "yolo":
        write(labels / "classes.txt", "\n".join(CLASSES))


def boxes_of(dataset):
    """Each image's boxes, by the number in its first pixel."""
    boxes = iter(zip(dataset.labels, dataset.boxes.round(3).tolist(), strict=True))
    return {
        int(dataset.images.rgb(row)[0, 0, 0]): [(dataset.classes[c], box) for c, box in (next(boxes) for _ in range(n))]
        for row, n in enumerate(dataset.counts)
    }


def read_all(path):
    """The boxes, and the notes as one text. Nothing may be fatal."""
    whole, problems = datasets.load_all(path)
    assert not [problem for problem in problems if problem.fatal]
    return boxes_of(whole), "\n".join(map(str, problems))


def expected(ids):
    return {i: truth(i) for i in ids}
