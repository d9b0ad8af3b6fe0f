"""Time reading a COCO-sized file against pycocotools, and every other reader and export at two sizes.

The files are made up, and are read from the page cache. pycocotools is timed on loading and indexing alone; we also
check every box, sort the images and hold 20% out. pycocotools opens no image. We digest and decode each one the first
time, and after that only look at its stamp, so both readings are timed.
"""

import argparse
import io
import json
import os
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from pathlib import Path
from zipfile import ZipFile

import msgspec
import numpy as np
from measuring import hardware, header, in_child, peak_gb, row, seconds
from PIL import Image
from pycocotools.coco import COCO

from ppal import Predictions, datasets, labeling
from ppal.arrays import spans
from ppal.datasets.groups import SIGNATURE_WIDTH, find_groups
from ppal.predictions.coco import read_results

WIDTH, HEIGHT, BOXES = 640, 480, 7
CLASSES = tuple(f"class {number:02d}" for number in range(80))


def write_images(folder: Path, count: int, grain: tuple[int, int] = (4, 5)) -> list[str]:
    """JPEG files that differ in their last bytes, and show a thousand pictures with so many patches down and across."""
    rng, names, pictures = np.random.default_rng(0), [f"{number:012d}.jpg" for number in range(count)], []
    for _ in range(min(count, 1000)):
        patches = Image.fromarray(rng.integers(256, size=(*grain, 3), dtype=np.uint8))
        patches.resize((WIDTH, HEIGHT)).save(encoded := io.BytesIO(), "JPEG", optimize=True)
        pictures.append(encoded.getvalue())
    folder.mkdir(parents=True)
    for number, name in enumerate(names):
        (folder / name).write_bytes(pictures[number % len(pictures)] + name.encode())
    return names


def random_boxes(rng: np.random.Generator, count: int) -> np.ndarray:
    """x, y, width and height."""
    return (rng.uniform(0.01, 0.49, (count, 4)) * [WIDTH, HEIGHT, WIDTH, HEIGHT]).round(2)


def write_coco(folder: Path, images: int, boxes: int) -> None:
    """As in COCO 2017: ids with gaps, boxes in no order, and polygons of 27 points on average."""
    rng = np.random.default_rng(0)
    names = write_images(folder / "images", images)
    polygons = [msgspec.Raw(json.dumps([rng.uniform(0, 480, 2 * n).round(2).tolist()]).encode()) for n in range(4, 51)]
    polygons = [msgspec.Raw(bytes(polygon).replace(b" ", b"")) for polygon in polygons]
    columns = rng.integers(images, size=boxes) * 3, rng.integers(80, size=boxes) * 2 + 1, random_boxes(rng, boxes)
    annotations = [
        {"segmentation": polygons[at % 47], "area": box[2] * box[3] / 2, "iscrowd": int(at % 100 == 0)}
        | {"image_id": image, "bbox": box, "category_id": label, "id": at}
        for at, (image, label, box) in enumerate(zip(*(column.tolist() for column in columns), strict=True))
    ]
    more = {"license": 1, "coco_url": "u" * 56, "flickr_url": "u" * 64, "date_captured": "2013-11-14 16:28:13"}
    listed = [
        {"id": 3 * at, "file_name": name, "width": WIDTH, "height": HEIGHT} | more for at, name in enumerate(names)
    ]
    categories = [{"id": 2 * at + 1, "name": name} for at, name in enumerate(CLASSES)]
    content = {"images": listed, "annotations": annotations, "categories": categories}
    (folder / "instances.json").write_bytes(msgspec.json.encode(content))


def theirs(path: Path) -> tuple[float, float, np.ndarray]:
    """Seconds, peak memory, and a row for each box."""
    found = []
    with redirect_stdout(io.StringIO()):
        time = seconds(lambda: found.append(COCO(path)))
    peak, coco = peak_gb(), found[0]
    boxes = (box for image in sorted(coco.imgs) for box in coco.imgToAnns[image])
    rows = [[one["image_id"] // 3, one["category_id"] // 2, *one["bbox"], one["iscrowd"], one["area"]] for one in boxes]
    return time, peak, np.array(rows)


def ours(path: Path) -> tuple[float, float, float, np.ndarray]:
    """Seconds of a later reading and of the first, peak memory, and a row for each box."""
    first, found = seconds(lambda: datasets.load(path)), []
    later = seconds(lambda: found.append(datasets.load(path)))
    peak, data = peak_gb(), found[0].drawn_from
    data = data.take(np.argsort(data.images.names))
    images = np.repeat([int(name[:-4]) for name in data.images.names], data.counts)
    sides = data.boxes[:, 2:] - data.boxes[:, :2]
    return (
        later,
        first,
        peak,
        np.column_stack([images, data.labels, data.boxes[:, :2], sides, data.ignored, data.areas]),
    )


def compare_coco(folder: Path, images: int, boxes: int) -> None:
    in_child(write_coco, folder, images, boxes)
    path = folder / "instances.json"
    baseline, their_peak, expected = in_child(theirs, path)
    later, first, peak, found = in_child(ours, path)
    np.testing.assert_allclose(found, expected, atol=1e-9)
    header(f"{images:,} images, {boxes:,} boxes, {path.stat().st_size / 1e6:.0f} MB", "seconds", "speed-up", "peak GB")
    row("pycocotools: load and index", f"{baseline:.2f}", "", f"{their_peak:.2f}")
    row("ppal, the first time", f"{first:.2f}", f"{baseline / first:.2f}×", f"{peak:.2f}")
    row("ppal, after that", f"{later:.2f}", f"{baseline / later:.1f}×", "")


def reading_jobs(folder: Path, count: int) -> Iterator[tuple[str, Callable[[], object]]]:
    """Each reader, on `count` images with seven boxes each."""
    rng = np.random.default_rng(1)
    names = write_images(folder / "images", count)
    boxes, labels = random_boxes(rng, count * BOXES), rng.integers(len(CLASSES), size=count * BOXES).tolist()
    corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]).round(2).tolist()
    shares = (boxes / [WIDTH, HEIGHT, WIDTH, HEIGHT]).tolist()
    each = [range(span.start, span.stop) for span in spans(np.full(count, BOXES))]
    for inner in ("labels", "Annotations", "masks"):
        (folder / inner).mkdir()
    cvat, tasks, results, mask = [], [], [], io.BytesIO()
    Image.fromarray(rng.integers(80, size=(6, 8), dtype=np.uint8)).resize((WIDTH, HEIGHT), 0).save(mask, "PNG")
    voc = (
        "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
    )
    for name, rows in zip(names, each, strict=True):
        named = [(CLASSES[labels[at]], *corners[at]) for at in rows]
        objects = "".join(voc.format(*box) for box in named)
        (folder / f"Annotations/{name[:-4]}.xml").write_text(f"<annotation>{objects}</annotation>")
        lines = (f"{labels[at]} {x + w / 2} {y + h / 2} {w} {h}" for at in rows for x, y, w, h in [shares[at]])
        (folder / f"labels/{name[:-4]}.txt").write_text("\n".join(lines))
        (folder / f"masks/{name[:-4]}.png").write_bytes(mask.getvalue())
        shapes = "".join('<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'.format(*box) for box in named)
        cvat.append(f'<image name="{name}">{shapes}</image>')
        keys = "x", "y", "width", "height"
        values = (dict(zip(keys, (100 * share for share in shares[at]), strict=True)) for at in rows)
        regions = [{"type": "rectanglelabels", "value": one | {"rectanglelabels": ["a"]}} for one in values]
        tasks.append({"data": {"image": name}, "annotations": [{"result": regions}]})
        results += [{"image_id": name, "category_id": labels[at], "bbox": corners[at], "score": 0.5} for at in rows]
    (folder / "cvat.xml").write_text(f"<annotations>{''.join(cvat)}</annotations>")
    (folder / "tasks.json").write_text(json.dumps(tasks))
    (folder / "results.json").write_text(json.dumps(results))
    (folder / "yolo.yaml").write_text(json.dumps({"train": "images", "names": CLASSES}))
    (folder / "labels.csv").write_text("path,label\n" + "".join(f"images/{name},{name[-5]}\n" for name in names))
    (folder / "segmentation").mkdir()
    (folder / "segmentation/classes.txt").write_text("\n".join(CLASSES))
    (folder / "segmentation/images").symlink_to(folder / "images")
    (folder / "masks").rename(folder / "segmentation/masks")

    scanned, (labelled, _) = datasets.scan(folder / "images"), datasets.load_all(folder / "cvat.xml")
    yield "scan raw images", lambda: datasets.scan(folder / "images", folder / uuid.uuid4().hex)
    yield "scan them again", lambda: datasets.scan(folder / "images")
    signatures = (rng.normal(size=(10 * count, SIGNATURE_WIDTH)) / 9).astype(np.float16)
    yield "group ten times as many signatures", lambda: find_groups(signatures)
    yield "write COCO", lambda: datasets.write_coco(labelled, folder / "coco.json")
    sources = {"COCO": "coco.json", "VOC": "Annotations", "YOLO": "yolo.yaml", "CVAT XML": "cvat.xml"}
    sources |= {"Label Studio JSON": "tasks.json", "CSV": "labels.csv", "masks": "segmentation"}
    for name, source in sources.items():
        yield f"read {name}", lambda source=source: datasets.load(folder / source).require_usable()
    yield "read COCO results", lambda: read_results(folder / "results.json", scanned.images)


def batch_jobs(folder: Path, count: int) -> Iterator[tuple[str, Callable[[], object]]]:
    """A batch of `count` images of about 100 kB, with seven pre-annotations each, which all come back accepted."""
    rng = np.random.default_rng(2)
    names = write_images(folder / "images", count, (160, 200))
    boxes = random_boxes(rng, count * BOXES)
    boxes[:, 2:] += boxes[:, :2]
    columns = [BOXES] * count, rng.integers(80, size=len(boxes)), rng.random(len(boxes))
    table = Predictions(names, *columns, boxes=boxes, num_classes=80)
    images, out = datasets.scan(folder / "images").images, folder / "batch"
    batch = labeling.Batch("batch-001", "detection", CLASSES, images, table, [{"dcus": 1.0}] * count)
    yield "write a batch, for both tools", lambda: labeling.write_batch(batch, out, folder / "images")
    yield "read its manifest", lambda: labeling.read_manifest(out, folder / "images")
    tasks = json.loads((out / "label-studio/tasks.json").read_text())
    with ZipFile(out / "export.zip", "w") as archive:
        archive.writestr("a.json", json.dumps([task | {"annotations": task["predictions"]} for task in tasks]))
    for name, file in {"Label Studio": "export.zip", "CVAT XML": "cvat-xml.zip", "CVAT COCO": "cvat-coco.zip"}.items():
        yield f"read answers, {name}", lambda file=file: labeling.read_answers(out / file, [batch], reviewed=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="a share of the full sizes, for a quick look")
    scale = parser.parse_args().scale
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        compare_coco(Path(scratch, "coco"), round(118_000 * scale), round(860_000 * scale))
        for jobs, usual in ((reading_jobs, 1000), (batch_jobs, 100)):
            sizes = [max(5, round(usual * scale)) * times for times in (1, 10)]
            header("seconds", *(f"{size:,} images" for size in sizes), "growth")
            runs = (jobs(Path(scratch, f"{jobs.__name__}-{size}"), size) for size in sizes)
            for (name, small), (_, large) in zip(*runs, strict=True):
                few, many = seconds(small, 3), seconds(large)
                row(name, f"{few:.3f}", f"{many:.3f}", f"{many / few:.1f}×")


if __name__ == "__main__":
    main()
