"""Training on from a user's checkpoint: it learns the new labels, and keeps what it knew."""

from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from ppal.learners.repairs import detectors  # noqa: F401

# isort: split
from mmdet.registry import MODELS
from mmdet.utils import register_all_modules

from ppal import Predictions
from ppal.datasets import Dataset, Images
from ppal.learners import LearnerSettings, Request, Training, registry
from ppal.learners.detection import recipes
from ppal.learners.detection.class_rows import class_rows
from ppal.learners.engine import replay
from ppal.learners.engine.checkpoints import read_checkpoint
from ppal.learners.engine.configs import read_config
from ppal.learners.engine.keeping import KnownWeights
from ppal.learners.protocol import MODEL_FILE, Checkpoint
from ppal.learners.ranks import Ranks
from ppal.progress import Progress
from tests.support import TINY, TINY_CLASSIFIER, ppal_cli, results_of

COLOURS = {"red": (250, 20, 20), "green": (20, 250, 20), "blue": (20, 20, 250)}
KNOWN, CLASSES = ("red", "green"), ("blue", "green", "red")  # one is added, and the others change places
NO_HUE = {"train_dataloader.dataset.pipeline.3.hue_delta": 0}
RECIPES = {
    "detection": (TINY, NO_HUE | {"train_dataloader.batch_size": 4}, 30),
    "classification": (TINY_CLASSIFIER, {}, 50),
}


def squares(folder, task, classes, colours, each, seed):
    """`each` images for each of `colours`, with one square of it."""
    rng, paths, boxes = np.random.default_rng(seed), [], []
    for colour in np.repeat(colours, each):
        image = Image.fromarray(rng.integers(0, 140, (6, 8, 3), np.uint8)).resize((128, 96))
        x, y, side = rng.integers((2, 2, 26), (90, 60, 34)).tolist()
        image.paste(COLOURS[colour], (x, y, x + side, y + side))
        paths.append(str(folder / f"{seed}-{len(paths)}.png"))
        boxes.append([x, y, x + side, y + side])
        image.save(paths[-1])
    ones, labels = np.ones(len(paths), np.int64), np.repeat([*map(classes.index, colours)], each)
    images = Images(paths, paths, ones[:, None] * [128, 96], ones)
    return Dataset(images, classes, ones, labels, np.array(boxes, float), ones == 0, ones * 900.0, task)


def learner_for(data, steps=None, progress=None):
    file, options, enough = RECIPES[data.task]
    config = registry.compose(data.task, read_config(str(file)), None, options)
    registry.family_of(data.task, config).set_classes(config, data.classes)
    settings = LearnerSettings(min_epoch_steps=steps or enough, checkpoint_seconds=0, precision="float32", flip=False)
    return registry.create_trainer(config, settings, data, Ranks(), progress or Progress())


def nothing(data):
    return data.images.take(np.arange(0))


@pytest.fixture(scope="module", params=RECIPES)
def given(request, tmp_path_factory):
    """A checkpoint that knows red and green, and a function that makes more images."""
    folder = tmp_path_factory.mktemp("given")
    data = squares(folder, request.param, KNOWN, KNOWN, 20, seed=0)
    learner_for(data).fit(Training(data, nothing(data), folder, 0))
    return Checkpoint(KNOWN, folder / MODEL_FILE), lambda *rest: squares(folder, request.param, CLASSES, *rest)


def scores_after(given, folder, colours, pool=False, keeps=True):
    """Each class's score after training on images of `colours` alone."""
    checkpoint, make = given
    labelled, truth = make(colours, 6, 1), make(sorted({*colours, *KNOWN}), 10, 2)
    learner, source = learner_for(labelled), dict(keeps=checkpoint) if keeps else dict(start=checkpoint.path)
    learner.fit(Training(labelled, make(CLASSES, 8, 3).images if pool else nothing(labelled), folder, 0, **source))
    learner.load(folder / MODEL_FILE)
    found = next(learner.predict([truth.images], {"all": Request(learner.truth_columns)}))["all"]
    return learner.evaluate(found, truth).per_class


def test_it_learns_a_new_class_and_keeps_one_that_only_the_pool_has(given, tmp_path):
    assert min(scores_after(given, tmp_path, ["blue", "red"], pool=True).values()) > 0.4


@pytest.mark.slow
def test_with_an_empty_pool_it_keeps_a_class_that_plain_training_loses(given, tmp_path):
    assert min(scores_after(given, tmp_path / "kept", ["red"]).values()) > 0.5
    assert scores_after(given, tmp_path / "plain", ["red"], keeps=False)["green"] < 0.1


@pytest.mark.slow
def test_with_an_empty_pool_it_learns_a_new_class(given, tmp_path):
    assert scores_after(given, tmp_path, ["blue", "red"])["blue"] > 0.3


class Stops(Progress):
    @contextmanager
    def task(self, description, total):
        def show(done):
            if done == 6:
                raise KeyboardInterrupt

        yield show


def test_resuming_gives_the_same_model(given, tmp_path):
    checkpoint, make = given
    labelled, pool = make(["blue"], 6, 1), make(["green"], 4, 3).images
    for name, progress in (("whole", None), ("resumed", Stops()), ("resumed", None)):
        with pytest.raises(KeyboardInterrupt) if progress else nullcontext():
            learner_for(labelled, 4, progress).fit(Training(labelled, pool, tmp_path / name, 0, keeps=checkpoint))
        assert (tmp_path / name / "resume.pth").exists() == bool(progress)
    whole, resumed = (read_checkpoint(tmp_path / name / MODEL_FILE)["state_dict"] for name in ("whole", "resumed"))
    assert all(torch.equal(value, resumed[key]) for key, value in whole.items())


@pytest.mark.parametrize("name", recipes.DETECTORS)
def test_each_class_keeps_its_outputs_under_another_number(name):
    register_all_modules()
    config, models = recipes.read_detector(name), []
    for classes in (KNOWN, CLASSES):
        recipes.set_classes(config, classes)
        models.append(MODELS.build(deepcopy(config.model)).eval())
    old, new = models
    known = KnownWeights(old.state_dict(), KNOWN, CLASSES, class_rows(config, new, CLASSES))
    new.load_state_dict(known.laid_over(new.state_dict()))
    background = [-1] if name in ("ssd", "faster-rcnn") else []
    if name == "faster-rcnn":
        rois = torch.randn(3, 64, 5, 5)
        (was, old_boxes), (now, new_boxes) = old.roi_head.bbox_head(rois), new.roi_head.bbox_head(rois)
        assert torch.allclose(old_boxes.view(3, 2, 4), new_boxes.view(3, 3, 4)[:, [2, 1]], atol=1e-5)
    else:
        image = torch.randn(1, 3, 64, 64)
        was, now = (
            model(image)[0][0].permute(0, 2, 3, 1).reshape(-1, model.bbox_head.cls_out_channels) for model in models
        )
    assert torch.allclose(was, now[:, [2, 1, *background]], atol=1e-5)


def test_replay_takes_the_surest_guesses_of_rare_classes_above_the_checkpoints_mistakes(tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "ENOUGH_IMAGES", 3)
    labelled = squares(tmp_path, "detection", CLASSES, ["red"], 3, 0)
    pool = squares(tmp_path, "detection", CLASSES, ["green"], 6, 1).images
    # It calls a red square green at 0.6. Red has enough labels, and blue is new.
    guesses = [(1, 0.6), (2, 0.9), (2, 0.9), (1, 0.5), (1, 0.7), (2, 0.99), (1, 0.9), (1, 0.8), (1, 0.95)]
    by_name = dict(zip(labelled.images.names + pool.names, guesses, strict=True))

    def predict(images):
        labels, scores = zip(*map(by_name.get, images.names), strict=True)
        return Predictions(
            images.names, [1] * len(images), labels, scores, boxes=[[1, 2, 3, 4]] * len(images), num_classes=3
        )

    def replayed(labels):
        return replay.with_replay(labels, pool, np.array([False, True, True]), predict, 0)

    found = replayed(labelled)
    assert found.images.names == labelled.images.names + [pool.names[row] for row in (5, 3, 4)]
    last = found.take(np.array([5]))  # its guess, and no word on where blue and red are absent
    assert last.labels.tolist() == [1, 0, 2] and last.ignored.tolist() == [False, True, True]
    assert last.boxes.tolist() == [[1, 2, 3, 4], [0, 0, 128, 96], [0, 0, 128, 96]]
    monkeypatch.setattr(replay, "ENOUGH_IMAGES", 9)
    assert pool.names[0] not in replayed(labelled).images.names
    assert pool.names[0] in replayed(replace(labelled, unchecked=np.tile([False, True, False], (3, 1)))).images.names


def test_a_classifiers_unchecked_class_is_not_lowered(tmp_path):
    data = squares(tmp_path, "classification", CLASSES, ["red", "green"], 2, 0)
    data = replace(data, unchecked=np.array([[True, False, False]] * 3 + [[False] * 3]))
    learner, seen = learner_for(data), []
    model, items = learner._build(False), learner._training_set(data, nothing(data))[0]
    model.network.fc.register_forward_hook(lambda _, __, logits: seen.append(logits))
    batch = {key: [items[row][key] for row in range(4)] for key in items[0]}
    (gradient,) = torch.autograd.grad(model(**batch, mode="loss")["loss_class"], seen)
    odds = seen[0].exp() * ~torch.from_numpy(data.unchecked)
    assert torch.allclose(gradient, (odds / odds.sum(1, keepdim=True) - torch.eye(3)[data.labels]) / 4, atol=1e-6)


def test_a_warm_start_from_a_checkpoint_keeps_it_and_no_guess_is_recorded(digits, tmp_path):
    def run(name, *arguments):
        done = ppal_cli("run", TINY_CLASSIFIER, "--data", digits, "--work-dir", tmp_path / name, *arguments)
        assert done.code == 0, done.err
        return results_of(tmp_path / name)["rounds"]

    run("given", "--initial", "100%", "--rounds", 0, "--cfg-options", "al.min_epoch_steps=80")
    options = "--checkpoint", tmp_path / "given/round-0" / MODEL_FILE, "--warm-start", "--strategy", "random"
    before, after = run("warm", *options, "--initial", 3, "--budget", 2, "--rounds", 1)
    assert after["images"] == 5 and before["metrics"]["accuracy"] > 0.35
    assert after["metrics"]["accuracy"] > before["metrics"]["accuracy"] - 0.1
