import json
import shutil
from signal import SIGKILL

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import ppal
from ppal.labeling import read_manifest
from ppal.learners.engine.checkpoints import read_checkpoint
from ppal.predictions import write_shard
from tests.loop import victim
from tests.project.annotator import picks_of, succeeds, true_boxes
from tests.support import TINY_EMBEDDER, ppal_cli


@pytest.fixture
def command(images, model):
    return ["select", "--images", images, *model, "--budget", 8, "--strategy", "ppal", "--min-score", 0.1, "--out"]


def test_a_killed_selection_resumes_and_a_finished_batch_is_never_replaced(command, images, tmp_path):
    succeeds(*command, tmp_path / "calm")
    batch = read_manifest(tmp_path / "calm", images)
    assert len(batch.suggestions.labels) and batch.suggestions.scores.min() >= 0.1
    assert all({"dcus", "cluster_size"} <= set(reason) for reason in batch.reasons)
    out, moment = tmp_path / "out", ("ppal.loop.store", "write_shard", 9, SIGKILL)
    assert victim.finish([*command, out], tmp_path / "log", moment) == -SIGKILL
    assert len(list(out.rglob("*.safetensors"))) == 8
    succeeds(*command, out)
    assert picks_of(out) == batch.images.names and not (out / ".work").exists()
    assert "holds this batch already" in succeeds(*command, out)
    assert "other arguments" in ppal_cli(*command, out, "--seed", 5).err


def test_two_processes_pick_what_one_picks(command, tmp_path):
    succeeds(*command, tmp_path / "one")
    assert victim.finish([*command, tmp_path / "two", "--processes", 2], tmp_path / "log") == 0
    assert "on 2 × cpu" in (tmp_path / "log").read_text()
    assert picks_of(tmp_path / "two") == picks_of(tmp_path / "one")


@pytest.mark.parametrize("strategy", ["ppal", "random"])
def test_corrupt_and_truncated_images_are_reported_and_passed_over(command, images, tmp_path, strategy):
    for path in sorted(images.iterdir())[:8]:  # whole shards of them, with sound headers and ends
        content = path.read_bytes()
        path.write_bytes(content[:200] + bytes(600) + content[800:])
    whole = cv2.imencode(".jpg", cv2.imread(str(images / "train-0020.png")))[1].tobytes()
    (images / "cut.jpg").write_bytes(whole[: len(whole) // 2])
    (images / "empty.jpg").touch()
    out = succeeds(*command, tmp_path / "out", "--budget", 100, "--strategy", strategy)
    assert all(word in out for word in ("cut.jpg", "empty.jpg", "cannot be decoded: train-000"))
    assert sorted(picks_of(tmp_path / "out")) == [f"train-{index:04d}.png" for index in range(8, 60)]


@pytest.mark.parametrize("strategy", ["ppal", "auto"])
def test_images_like_the_labelled_ones_stay_out(command, images, scenes, tmp_path, strategy):
    """What is picked with no labels is labelled in slightly brighter copies, and then is not picked."""
    succeeds(*command, tmp_path / "first", "--strategy", strategy)
    first, content = picks_of(tmp_path / "first"), json.loads((scenes / "annotations/instances_train.json").read_text())
    content["images"] = [image for image in content["images"] if image["file_name"] in first]
    content["annotations"] = [a for a in content["annotations"] if f"train-{a['image_id']:04d}.png" in first]
    (labelled := tmp_path / "labelled").mkdir()
    (labelled / "labels.json").write_text(json.dumps(content))
    for name in first:
        cv2.imwrite(str(labelled / name), cv2.add(cv2.imread(str(images / name)), (1, 1, 1, 0)))
    succeeds(*command, tmp_path / "second", "--strategy", strategy, "--labelled", labelled / "labels.json")
    assert not set(first) & set(picks_of(tmp_path / "second"))


def test_saved_results_without_features_are_embedded_from_crops(images, scenes, tmp_path):
    """Six images have doubtful boxes, and three of those are copies of the other three."""
    truth, doubtful = true_boxes(scenes), ["train-0001.png", "train-0002.png", "train-0003.png"]
    for name in doubtful:
        shutil.copy(images / name, images / f"twin-{name}")
        truth[f"twin-{name}"] = truth[name]
    results = [
        dict(image_id=name, category_id=0, bbox=boxes[0][1:], score=0.5 if name[-14:] in doubtful else 0.99)
        for name, boxes in truth.items()
    ]
    (tmp_path / "results.json").write_text(json.dumps(results))
    saved = [
        "select",
        "--images",
        images,
        "--predictions",
        tmp_path / "results.json",
        "--budget",
        3,
        "--strategy",
        "ppal",
    ]
    options = ["--cfg-options", *TINY_EMBEDDER, "al.strategy_options.expansion=2"]
    succeeds(*saved, "--out", tmp_path / "out", *options)
    assert sorted(name[-14:] for name in picks_of(tmp_path / "out")) == doubtful


def test_saved_shards_give_the_picks_of_the_python_interface(images, tmp_path):
    names, rng = sorted(path.name for path in images.iterdir()), np.random.default_rng(0)
    columns = dict(boxes=np.tile([2, 2, 30, 30], (60, 1)), features=rng.normal(size=(60, 4)), num_classes=2)
    pool = ppal.Predictions(names, [1] * 60, rng.integers(2, size=60), rng.uniform(0.1, 1, 60), **columns)
    for part, rows in enumerate(np.split(np.arange(60), 3)):
        write_shard(tmp_path / f"shards/{part}.safetensors", pool.take(rows))
    saved = ["--predictions", tmp_path / "shards", "--classes", "a,b", "--strategy", "ppal"]
    succeeds("select", "--images", images, *saved, "--budget", 5, "--out", tmp_path / "out")
    assert picks_of(tmp_path / "out") == ppal.select(pool, 5, "ppal").image_ids


def test_real_results_of_another_detector(shared, tmp_path):
    saved = ["--predictions", shared / "formats/coco-results/padilla/coco_dets.json", "--cfg-options", *TINY_EMBEDDER]
    succeeds("select", "--images", shared / "data/voc-100", *saved, "--budget", 5, "--out", tmp_path)
    batch = read_manifest(tmp_path, shared / "data/voc-100")
    assert len(batch.images) == 5 and "person" in batch.classes and len(batch.suggestions.labels) >= 5


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--predictions", "x.json"], "or else --predictions"),
        (["--budget", "-3"], "positive amount"),
        (["--checkpoint", "none.pth"], "no such checkpoint"),
        (["--strategy", "learning-loss"], "own training"),
        (["--detector", "fcos"], "does not fit"),
    ],
)
def test_bad_input_is_refused_in_one_line_and_makes_nothing(command, tmp_path, more, cause):
    done = ppal_cli(*command, tmp_path / "out", *more)
    assert done.code == 1 and cause in done.err and done.err.count("\n") == 1
    assert not (tmp_path / "out").exists()


def test_a_checkpoint_that_carries_the_stock_names_needs_the_real_ones(command, finished, images, tmp_path):
    from mmdet.datasets import CocoDataset

    checkpoint = read_checkpoint(finished / "round-2/model.pth")
    meta = {"dataset_meta": {"classes": CocoDataset.METAINFO["classes"]}}
    torch.save({"state_dict": checkpoint["state_dict"], "meta": meta}, tmp_path / "stock.pth")
    stock = [*command, tmp_path / "out", "--checkpoint", tmp_path / "stock.pth", "--detector", finished / "config.py"]
    assert "pass --classes" in ppal_cli(*stock).err
    succeeds(*stock, "--classes", ",".join("abcdefghij"))
    assert read_manifest(tmp_path / "out", images).classes == tuple("abcdefghij")


def test_saved_predictions_follow_their_pixels_and_pass_to_no_others(project, images, tmp_path):
    shards = next(project.glob("round-0/predictions/batch/all"))
    command = ["select", "--images", images, "--predictions", shards, "--strategy", "random", "--min-score", 0]

    def suggestions(out):
        succeeds(*command, "--budget", 60, "--out", tmp_path / out)
        batch = read_manifest(tmp_path / out, images)
        return dict(zip(batch.images.names, batch.suggested, strict=True))

    before = suggestions("before")
    a, b, c, *_ = (images / name for name in before)
    for old, new in ((a, tmp_path / "spare"), (b, a), (tmp_path / "spare", b)):
        old.rename(new)
    Image.open(c).resize((256, 192)).save(c)
    assert before[a.name] != before[b.name] and before.pop(c.name)
    assert suggestions("after") == before | {a.name: before[b.name], b.name: before[a.name]}
    for file in images.iterdir():
        Image.open(file).resize((64, 48)).save(file)
    assert "have changed" in ppal_cli(*command, "--budget", 2, "--out", tmp_path / "halved").err
