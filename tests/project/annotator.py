"""A script in the annotators' place: it answers Label Studio tasks from the generated scenes' own labels."""

import json
import sqlite3
from contextlib import closing
from xml.etree import ElementTree

from ppal.datasets.digits import HEIGHT, WIDTH
from ppal.labeling import read_manifest
from tests.support import ppal_cli

QUICK = ["--cfg-options", "train_cfg.max_epochs=2", "al.min_epoch_steps=2", "al.strategy=ppal"]


def true_boxes(scenes):
    """name: [(class, x, y, width, height)]"""
    content = json.loads((scenes / "annotations/instances_train.json").read_text())
    boxes = {image["id"]: [] for image in content["images"]}
    for one in content["annotations"]:
        boxes[one["image_id"]].append((str(one["category_id"]), *one["bbox"]))
    return {image["file_name"]: boxes[image["id"]] for image in content["images"]}


def picks_of(batch):
    return read_manifest(batch, batch).images.names


def answer(batch, answers, file, time="2027-01-01T10:00:00Z"):
    """Write an export. An image's answer is a list of boxes, a class, "skip", or absent for an untouched task."""
    tasks = json.loads((batch / "label-studio/tasks.json").read_text())
    config = ElementTree.parse(batch / "label-studio/config.xml")
    control = next(tag for kind in ("RectangleLabels", "Choices") for tag in config.iter(kind))
    link = dict(from_name=control.get("name"), to_name=control.get("toName"))
    for number, (task, name) in enumerate(zip(tasks, picks_of(batch), strict=True), 1):
        task.update(id=number, annotations=[])
        if (given := answers.get(name)) is not None:
            result = [] if given == "skip" else [link | item for item in _items(given)]
            task["annotations"] = [dict(id=number, result=result, was_cancelled=given == "skip", updated_at=time)]
    file.write_text(json.dumps(tasks))
    return file


def _items(given):
    if isinstance(given, str):
        yield dict(id="c", type="choices", value=dict(choices=[given]))
        return
    for index, (label, x, y, width, height) in enumerate(given):
        value = dict(x=100 * x / WIDTH, y=100 * y / HEIGHT, width=100 * width / WIDTH, height=100 * height / HEIGHT)
        sizes = dict(original_width=WIDTH, original_height=HEIGHT)
        yield dict(id=f"b{index}", type="rectanglelabels", value=value | dict(rectanglelabels=[label]), **sizes)


def succeeds(*arguments):
    done = ppal_cli(*arguments)
    assert done.code == 0, done.err
    return done.out


def status_of(project):
    return json.loads(succeeds("project", "status", project, "--json"))


def dump(project):
    with closing(sqlite3.connect(project / "ledger.sqlite")) as db:
        return list(db.iterdump())
