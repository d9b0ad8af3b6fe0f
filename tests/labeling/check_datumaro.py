"""Against Datumaro, on which CVAT's import and export are built. Only `make test-datumaro` runs this."""

import json
import os
import subprocess
from pathlib import Path
from zipfile import ZipFile

import pytest

from ppal.labeling import read_answers
from tests.labeling.support import CLASSES, HEIGHT, NAMES, SUGGESTED, WIDTH, assert_boxes

# Reads a data set and prints it, then moves the first box of its first image and writes it again.
SCRIPT = """
import json, sys
import datumaro

source, kind, target = sys.argv[1:]
data = datumaro.Dataset.import_from(source, kind)
names = [label.name for label in data.categories()[datumaro.AnnotationType.label]]
items = sorted(data, key=lambda item: item.id)
ordered = lambda item: sorted(item.annotations, key=lambda one: one.label)
shapes = lambda item: [[names[one.label], *map(float, getattr(one, "points", []))] for one in ordered(item)]
print(json.dumps([[item.id, item.media.data.shape[:2], shapes(item)] for item in items]))
first, *rest = ordered(items[0])
moved = datumaro.Bbox(5, 6, 30, 40, label=1) if hasattr(first, "points") else datumaro.Label(1)
data.put(items[0].wrap(annotations=[moved, *rest]))
data.export(target, kind, save_media=False)
"""


@pytest.mark.parametrize(
    ("task", "archive", "kind"),
    [("detection", "xml", "cvat"), ("detection", "coco", "coco_instances"), ("classification", "xml", "cvat")],
)
def test_it_reads_what_we_send_and_we_read_what_it_returns(sent, tmp_path, task, archive, kind):
    one = getattr(sent, task)
    ZipFile(one.folder / f"cvat-{archive}.zip").extractall(tmp_path / "sent")
    python = Path(os.environ["DATUMARO_ENV"], "bin/python")
    command = [python, "-I", "-c", SCRIPT, tmp_path / "sent", kind, tmp_path / "returned"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    items = json.loads(done.stdout.splitlines()[-1])
    assert [item[:2] for item in items] == [[one.batch.stem(row), [HEIGHT, WIDTH]] for row in range(len(NAMES))]
    for row, (_, _, shapes) in enumerate(items):
        assert_boxes(shapes, [] if row == 1 else SUGGESTED if task == "detection" else [CLASSES[:1]])

    edited, *others = read_answers(tmp_path / "returned", [one.batch]).answers
    expected = (
        [(CLASSES[1], 5, 6, 35, 46), SUGGESTED[1]] if task == "detection" else [(CLASSES[1], 0, 0, WIDTH, HEIGHT)]
    )
    assert_boxes(sorted(edited.boxes), expected)
    assert [answer.state for answer in others] == ["pending"] * (len(NAMES) - 1)
