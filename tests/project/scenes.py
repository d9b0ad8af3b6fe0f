"""Pictures whose right label can be read off their pixels, and a small project for them."""

import json
from xml.etree import ElementTree
from zipfile import ZipFile

import numpy as np
from PIL import Image, ImageOps

from tests.project.annotator import picks_of, status_of, succeeds
from tests.support import TINY

SIZE = 128, 96
RECIPE = ["--config", TINY, "--cfg-options", "train_cfg.max_epochs=1", "al.min_epoch_steps=1", "al.strategy=random"]


def picture(seed):
    """A white square on a dark pattern. The top rows, which a BMP stores last, are the same in all."""
    rng = np.random.default_rng(seed)
    image = Image.fromarray(rng.integers(0, 150, (5, 7, 3), np.uint8)).resize(SIZE, Image.Resampling.BICUBIC)
    image.paste((40, 60, 90), (0, 0, SIZE[0], 16))
    x, y = rng.integers((0, 20), (100, 70)).tolist()
    image.paste((255, 255, 255), (x, y, x + 20, y + 20))
    return image


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def square_in(path):
    """As x, y, width, height."""
    with Image.open(path) as image:
        ys, xs = np.nonzero(np.asarray(ImageOps.exif_transpose(image).convert("L")) > 215)
    return [int(xs.min()), int(ys.min()), int(np.ptp(xs)) + 1, int(np.ptp(ys)) + 1]


def frames_of(seed):
    """One scene as two neighbouring frames and a smaller copy."""
    image = picture(seed)
    shifted = Image.fromarray(np.pad(np.asarray(image), [(0, 0), (1, 0), (0, 0)], "edge")[:, :-1])
    return [image, shifted, image.resize((96, 72))]


def write_labelled(folder, files, classes=("square",)):
    images = [dict(id=at, file_name=file.relative_to(folder).as_posix()) for at, file in enumerate(files)]
    boxes = [dict(id=at, image_id=at, category_id=0, bbox=square_in(file)) for at, file in enumerate(files)]
    categories = [dict(id=at, name=name) for at, name in enumerate(classes)]
    (folder / "labels.json").write_text(json.dumps(dict(images=images, annotations=boxes, categories=categories)))
    return folder / "labels.json"


def start(place, *options):
    succeeds("project", "init", place / "work", "--images", place / "images", *options, *RECIPE)
    return place / "work"


def pick(work, budget="100%", *options):
    succeeds("project", "next", work, "--budget", budget, *options)
    return max((work / "batches").glob("batch-*"))


def annotation(file, label="square", time="2027-01-01T10:00:00Z", **more):
    """What somebody draws in Label Studio on seeing `file`. With no label, nothing."""
    with Image.open(file) as image:
        shares = np.divide(square_in(file), image.size * 2) * 100
    value = dict(zip(("x", "y", "width", "height"), shares.tolist(), strict=True), rectanglelabels=[label])
    return dict(result=[dict(id="a", type="rectanglelabels", value=value)] if label else [], updated_at=time) | more


def studio_export(batch, path, annotate=lambda file: [annotation(file)], **task_fields):
    tasks = json.loads((batch / "label-studio/tasks.json").read_text())
    for task in tasks:
        task.update(
            task_fields, annotations=annotate(batch / "label-studio/images" / task["data"]["image"].split("/")[-1])
        )
    path.write_text(json.dumps(tasks))
    return path


def cvat_export(batch, path, drawn, task="7", time="2027-01-01 10:00:00+00:00"):
    """`drawn` names the images on which somebody drew the square. Nobody opened the others."""
    root = ElementTree.fromstring(ZipFile(batch / "cvat-xml.zip").read("annotations.xml"))
    for tag, text in (("id", task), ("updated", time)):
        ElementTree.SubElement(root.find("meta/task"), tag).text = text
    for name, frame in zip(picks_of(batch), root.iterfind("image"), strict=True):
        if name in drawn:
            x, y, width, height = square_in(batch / "label-studio/images" / frame.get("name"))
            corners = dict(xtl=x, ytl=y, xbr=x + width, ybr=y + height)
            frame[:] = [ElementTree.Element("box", {key: str(value) for key, value in corners.items()}, label="square")]
    path.write_bytes(ElementTree.tostring(root))
    return path


def counts(work):
    return {state: count for state, count in status_of(work)["images"].items() if count}


def exported(work, out):
    """(split, file, boxes) for each exported image. A box is its class, x, y, width and height."""
    succeeds("project", "export", work, out)
    found = []
    for file in sorted(out.glob("annotations/instances_*.json")):
        coco, split = json.loads(file.read_text()), file.stem.removeprefix("instances_")
        names = {one["id"]: one["name"] for one in coco["categories"]}
        for image in coco["images"]:
            own = (one for one in coco["annotations"] if one["image_id"] == image["id"])
            boxes = [[names[one["category_id"]], *map(round, one["bbox"])] for one in own]
            found.append((split, out / split / image["file_name"], boxes))
    return found


def on_their_squares(labels):
    """How many labels there are, all of which must fit their pixels."""
    assert [boxes for *_, boxes in labels] == [[["square", *square_in(file)]] for _, file, _ in labels]
    return len(labels)


def assert_no_scene_on_both_sides(names_by_side):
    """A file's name starts with its scene's number."""
    train, held = ({name.split("/")[-1].split("-")[0] for name in names} for names in names_by_side)
    assert train and held and not train & held
