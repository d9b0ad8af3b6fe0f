"""Thin, tiny and deep images, and odd class names, through every kind of model, a batch and a report."""

from dataclasses import replace

import cv2
import numpy as np
import pillow_heif
import pytest
import torch
from PIL import Image

from ppal import Predictions, datasets
from ppal.datasets import Dataset
from ppal.labeling import Batch, write_batch
from ppal.learners import LearnerSettings, registry
from ppal.learners.detection.data import LabelledImages, UnlabelledImages
from ppal.learners.detection.recipes import DETECTORS
from ppal.learners.engine.configs import read_config
from ppal.learners.pretrained import Embedder
from ppal.learners.protocol import MODEL_FILE, Request, Scoring, Training
from ppal.learners.ranks import Ranks
from ppal.progress import Progress
from ppal.report import thumbnails
from tests.support import ROOT

SIZES = [(4000, 2), (2, 4000), (1, 1), (9000, 1), (3, 2), (64, 48)]
CLASSES = "{{ fileBasename }} {{ $UNSET: }}", 'it\'s "a\\b"\n{{_base_.x}}'


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    """Each image has one box, over its first half."""
    folder, rng, masks = tmp_path_factory.mktemp("odd"), np.random.default_rng(0), []
    (folder / "images").mkdir()
    for at, (width, height) in enumerate(SIZES):
        name = f"images/{at}.{'png' if at % 2 else 'jpg'}"
        Image.fromarray(rng.integers(0, 255, (height, width, 3), np.uint8)).save(folder / name)
        masks.append(str(folder / f"mask-{at}.png"))
        Image.fromarray(rng.integers(0, 2, (height, width), np.uint8)).save(masks[-1])
    images, count = datasets.scan(folder / "images").images, len(SIZES)
    boxes = np.float32([[0, 0, max(1, width // 2), height] for width, height in SIZES])
    columns = np.ones(count, int), np.arange(count) % 2, boxes, np.zeros(count, bool), boxes[:, 2:].prod(1)
    return Dataset(images, CLASSES, *columns, masks=masks)


def train_and_predict(config, data, folder, batch_size):
    """In a batch of one, no other image pads a thin one."""
    options = {"train_dataloader.batch_size": batch_size, "val_dataloader.batch_size": 1}
    options |= {"train_cfg.max_epochs": 1, "train_dataloader.num_workers": 0, "val_dataloader.num_workers": 0}
    config = registry.compose(data.task, read_config(config), None, options)
    if data.task == "detection":
        backbone = config.model.backbone
        backbone.update({"pretrained": False} if backbone.type == "TimmBackbone" else {"init_cfg": None})
        config.optim_wrapper.optimizer.lr = 1e-9
    learner = registry.create_trainer(config, LearnerSettings(), data, Ranks(), Progress())
    learner.fit(Training(data, data.images, folder, seed=0))
    learner.load(folder / MODEL_FILE)
    requests = {
        "all": Request(learner.columns - {"pretrained"}, Scoring()),
        "plain": Request(learner.truth_columns),
    }
    (tables,) = learner.predict([data.images], requests)
    assert len(tables["all"]) == len(data) and np.isfinite(tables["all"]["embedding"]).all()
    assert all(0 <= value <= 1 for value in list(learner.evaluate(tables["plain"], data).metrics.values())[:1])


@pytest.mark.parametrize(
    "config",
    [
        pytest.param(f"{family}/{name}", marks=[] if (family, name) == ("quick", "fcos") else [pytest.mark.slow])
        for family in ("quick", "coco")
        for name in DETECTORS
    ],
)
def test_a_detector(odd, tmp_path, config):
    train_and_predict(f"ppal::{config}.py", replace(odd, masks=None), tmp_path, 1)


@pytest.mark.parametrize(("task", "config"), [("classification", "classifier"), ("segmentation", "segmenter")])
def test_a_classifier_and_a_segmenter(odd, tmp_path, task, config):
    train_and_predict(str(ROOT / f"tests/tiny_{config}.py"), replace(odd, task=task), tmp_path, 2)


@pytest.mark.parametrize(("stride", "width"), [(2, 1), (4, 3)])
def test_the_gradient_of_a_convolution_on_a_narrow_map(stride, width):
    torch.manual_seed(0)
    layer, maps = torch.nn.Conv2d(64, 64, 3, stride, padding=1), torch.randn(2, 64, 9, width)
    (right,) = torch.autograd.grad(layer(maps).sum(), layer.weight)
    with torch.autocast("cpu", torch.bfloat16):
        (found,) = torch.autograd.grad(layer(maps).sum(), layer.weight)
    assert torch.allclose(found, right, atol=0.1)


def test_an_embedder(odd, tmp_path):
    settings = LearnerSettings(embedder="test_resnet", embedder_options=dict(pretrained=False, size=32))
    vectors = Embedder(settings, tmp_path, Ranks(), Progress()).images(odd.images).take(np.arange(len(odd)))
    assert np.linalg.norm(vectors["pretrained"], axis=1) == pytest.approx([1] * len(SIZES), abs=0.01)


def test_a_batch_and_a_report(odd, tmp_path):
    table = Predictions(odd.images.names, odd.counts, odd.labels, np.ones(len(odd)), boxes=odd.boxes, num_classes=2)
    (tmp_path / "contact-sheet-2.jpg").write_text("of an earlier batch")
    write_batch(Batch("odd", "detection", ("a", "b"), odd.images, table, [{}] * len(odd)), tmp_path, tmp_path)
    assert [Image.open(path).size for path in sorted(tmp_path.glob("label-studio/images/*"))] == SIZES
    assert [path.name for path in tmp_path.glob("contact-sheet*")] == ["contact-sheet.jpg"]
    (gallery,), _ = thumbnails.galleries({"rounds": [], "initial": odd.images.names}, odd, 100)
    assert [tuple(card.size) for card in gallery.cards if card.jpeg] == SIZES


@pytest.mark.parametrize("reduce", [False, True])
def test_a_detector_sees_the_pixels_that_annotators_see(tmp_path, reduce):
    ramp = np.tile(np.linspace(0, 1, 256), (192, 1))
    Image.fromarray((30000 + 900 * ramp).astype(np.uint16)).save(tmp_path / "thermal.png")
    Image.fromarray(ramp.astype(np.float32)).save(tmp_path / "floats.tif")
    pillow_heif.from_pillow(Image.fromarray((255 * ramp).astype(np.uint8))).save(tmp_path / "a HEIC.jpg")
    images = datasets.scan(tmp_path).images
    steps = [dict(type="LoadImageFromFile"), dict(type="mmdet.Resize", scale=(32, 24), keep_ratio=True)]
    empty = np.zeros(3, int), np.zeros(0, int), np.zeros((0, 4)), np.zeros(0, bool), np.zeros(0)
    training = LabelledImages(Dataset(images, CLASSES, *empty), steps, reduce)
    predicting = UnlabelledImages({"pipeline": steps}, [images], reduce)
    for row in range(3):
        right = cv2.resize(images.rgb(row)[..., ::-1], (32, 24))
        assert np.ptp(right) > 240
        assert np.array_equal(training[row]["img"], right) and np.array_equal(predicting[0, row]["img"], right)
