"""Crowds and unchecked classes in the loss, against the gradients of stock MMDetection and of plain formulas."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.functional import cross_entropy

from ppal.learners.repairs import detectors  # noqa: F401

# isort: split
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.utils import register_all_modules
from mmengine.config import Config
from mmengine.structures import InstanceData

from ppal import Predictions
from ppal.datasets import Dataset, Images
from ppal.learners import LearnerSettings
from ppal.learners.detection import DetectionLearner, recipes
from ppal.learners.detection.data import LabelledImages
from ppal.learners.detection.ignoring import IgnoredRegions, as_background
from ppal.learners.engine.configs import read_config
from ppal.learners.engine.sampling import seed_host
from ppal.learners.ranks import Ranks
from ppal.progress import Progress
from tests.detection import test_other_detectors as others
from tests.support import TINY

CLASSES = "a", "b", "c"
SIDE = 128
CROWD = [62.5, 9.5, 118.5, 101.5]  # of class 1, with a true box of that class inside
FRAME = [0, 0, SIDE, SIDE]


def build(config):
    register_all_modules()
    recipes.set_classes(config, CLASSES)
    torch.manual_seed(0)
    return MODELS.build(config.model).train()


def losses(model, crowd=False, unchecked=False):
    """For two images. The second has the crowd, and nobody looked for class 2 in it."""
    regions = [(CROWD, 1)] if crowd else []
    regions += [(FRAME, len(CLASSES) + 2)] if unchecked else []
    samples = []
    for ignored in ([], regions):
        shape = SIDE, SIDE
        sample = DetDataSample(metainfo=dict(img_shape=shape, pad_shape=shape, batch_input_shape=shape))
        true = torch.tensor([[8.0, 20, 44, 60], [72, 30, 108, 70]])
        sample.gt_instances = InstanceData(bboxes=true, labels=torch.tensor([0, 1]))
        boxes, labels = torch.tensor([box for box, _ in ignored]).float(), torch.tensor([c for _, c in ignored]).long()
        sample.ignored_instances = InstanceData(bboxes=boxes.reshape(-1, 4), labels=labels)
        samples.append(sample)
    torch.manual_seed(1)
    return model.parse_losses(model(torch.randn(2, 3, SIDE, SIDE), samples, mode="loss"))[0]


def masked(stock, taught=(True, True, True), crowds=True):
    model = deepcopy(stock)
    IgnoredRegions(taught, crowds).attach(model)
    return model


def score_gradients(model, head_name, **regions):
    """(images, priors, columns) of the loss by a dense head's scores, and the priors' centres."""
    head, maps = getattr(model, head_name), []
    stock = head.forward

    def forward(features):
        outputs = stock(features)
        maps.extend(level for level in outputs[0] if level.requires_grad)  # an add-on runs the head again, without
        return outputs

    head.forward = forward
    gradients = torch.autograd.grad(losses(model, **regions), maps)
    del head.forward
    priors = torch.cat(head.prior_generator.grid_priors([level.shape[2:] for level in maps], device="cpu"))
    flat = torch.cat([level.permute(0, 2, 3, 1).reshape(2, -1, head.cls_out_channels) for level in gradients], 1)
    return flat, (priors[:, :2] + priors[:, -2:]) / 2


def in_crowd(centres):
    x, y = centres.T
    return (x > CROWD[0]) & (x < CROWD[2]) & (y > CROWD[1]) & (y < CROWD[3])


@pytest.fixture(scope="module")
def stock():
    return {name: build(recipes.read_detector(name)) for name in recipes.DETECTORS}


@pytest.mark.parametrize("name", recipes.DETECTORS)
def test_with_nothing_to_ignore_the_loss_is_stocks(stock, name):
    expected = losses(deepcopy(stock[name]))
    assert torch.equal(losses(masked(stock[name])), expected)
    assert torch.equal(losses(masked(stock[name], crowds=False), crowd=True), expected)


@pytest.mark.parametrize("name", ["retinanet", "fcos", "atss", "ddod"])
def test_a_sigmoid_head_loses_exactly_the_ignored_negatives(stock, name):
    model, true = deepcopy(stock[name]), []
    model.bbox_head.loss_cls.register_forward_pre_hook(lambda _, inputs: true.append(inputs[1]))
    expected, centres = score_gradients(model, "bbox_head")
    sizes = [(SIDE // stride) ** 2 * len(centres) // 341 for stride in (8, 16, 32, 64, 128)]  # 341 cells in all
    labels = torch.cat([level.view(2, -1) for level in torch.cat(true).split([2 * size for size in sizes])], 1)[1]
    assert (in_crowd(centres) & (labels == 1)).any() and (expected[1, in_crowd(centres), 1] > 0).any()
    expected[1, in_crowd(centres) & (labels == 3), 1] = 0
    expected[1, :, 2] = 0
    assert torch.equal(score_gradients(masked(stock[name]), "bbox_head", crowd=True, unchecked=True)[0], expected)


def test_the_rpn_has_no_negative_where_any_taught_class_is_ignored(stock):
    model = stock["faster-rcnn"]
    plain, centres = score_gradients(deepcopy(model), "rpn_head")
    inside = in_crowd(centres)
    assert (plain[1, inside] > 0).any() and (plain[1, inside] < 0).any()
    expected = plain.clone()
    expected[1, inside] = plain[1, inside].clamp(max=0)
    assert torch.equal(score_gradients(masked(model), "rpn_head", crowd=True)[0], expected)
    expected[1] = plain[1].clamp(max=0)
    assert torch.equal(score_gradients(masked(model), "rpn_head", unchecked=True)[0], expected)
    assert torch.equal(score_gradients(masked(model, (True, True, False)), "rpn_head", unchecked=True)[0], plain)


def test_ssd_mines_no_negative_from_a_crowd_that_it_finds(stock):
    model = deepcopy(stock["ssd"])
    for level in model.bbox_head.cls_convs:  # it sees class 1 everywhere, so every negative is a hard one
        level[-1].bias.data[1::4] += 8
    plain, centres = score_gradients(deepcopy(model), "bbox_head")
    found, inside = score_gradients(masked(model), "bbox_head", crowd=True, unchecked=True)[0], in_crowd(centres)
    assert (plain[1, inside, 3] < 0).any() and not (found[1, inside, 3] < 0).any()
    assert (found[1, :, 3] < 0).sum() == (plain[1, :, 3] < 0).sum() and (found[1, inside, 1] < 0).any()
    assert not found[1, :, 2].any() and torch.allclose(found[0], plain[0])


def test_a_roi_head_lowers_no_ignored_class(stock):
    model, seen = masked(stock["faster-rcnn"]), {}
    model.roi_head.bbox_roi_extractor.register_forward_pre_hook(lambda _, inputs: seen.update(rois=inputs[1]))
    model.roi_head.bbox_head.fc_cls.register_forward_hook(lambda _, __, logits: seen.update(logits=logits))
    model.roi_head.bbox_head.loss_cls.register_forward_pre_hook(lambda _, inputs: seen.update(labels=inputs[1]))
    (gradient,) = torch.autograd.grad(losses(model, crowd=True, unchecked=True), seen["logits"])
    rois, second = seen["rois"], seen["rois"][:, 0] == 1
    spared = second & in_crowd((rois[:, 1:3] + rois[:, 3:]) / 2) & (seen["labels"] == 3)
    assert spared.any() and torch.equal(gradient[:, 1] == 0, spared) and torch.equal(gradient[:, 2] == 0, second)


def test_a_softmax_negative_may_be_background_or_an_ignored_class():
    torch.manual_seed(0)
    logits, labels, ignored = torch.randn(200, 5) * 3, torch.randint(5, (200,)), torch.rand(200, 4) < 0.4
    crowd = ignored & (torch.rand(200, 4) < 0.5)
    found = cross_entropy(as_background(logits, labels, crowd, ignored & ~crowd), labels, reduction="none")
    for loss, probs, label, own in zip(found, logits.softmax(1), labels, ignored, strict=True):
        right = probs[label] if label < 4 else probs[4] + probs[:4][own].sum()
        assert loss.item() == pytest.approx(-right.log().item(), abs=1e-4)


@pytest.mark.parametrize("name", ["gfl", "cascade-rcnn", "rtmdet", "yolox", "dino"])
def test_other_heads_are_pushed_down_less(tmp_path, name):
    base, _, changes = others.DETECTORS[name]
    (tmp_path / "detector.py").write_text(others.SHRUNK.format(stock=base) + changes)
    plain = build(read_config(str(tmp_path / "detector.py")))
    pushes = []
    for model, regions in ((deepcopy(plain), {}), (masked(plain), dict(crowd=True, unchecked=True))):
        losses(model, **regions).backward()
        last = "gfl_cls", "rpn_cls", "rtm_cls", "conv_obj", "cls_branches"
        biases = [p for key, p in model.named_parameters() if key.endswith("bias") and any(one in key for one in last)]
        pushes.append(sum(bias.grad.sum() for bias in biases if bias.grad is not None))
    assert pushes[1] < pushes[0]


def picture(folder, unchecked=None):
    """One image with a true box, and a crowd that is painted white."""
    pixels = np.zeros((96, 128, 3), np.uint8)
    pixels[10:90, 60:124] = 255
    Image.fromarray(pixels).save(folder / "a.png")
    images = Images(["a.png"], [str(folder / "a.png")], np.array([[128, 96]]), np.ones(1, np.int64))
    boxes = np.array([[10.0, 20, 50, 70], [60, 10, 124, 90]])
    columns = np.array([2]), np.array([0, 1]), boxes, np.array([False, True]), np.array([2000.0, 5120])
    return Dataset(images, CLASSES, *columns, unchecked=unchecked)


@pytest.mark.parametrize(
    "crop", [dict(type="MinIoURandomCrop"), dict(type="RandomCrop", crop_size=(70, 70), allow_negative_crop=True)]
)
def test_regions_follow_their_pixels(tmp_path, crop):
    register_all_modules()
    resize = dict(type="Resize", scale_factor=2.0, interpolation="nearest")
    steps = [dict(type="LoadImageFromFile"), dict(type="LoadAnnotations"), crop, resize]
    steps += [dict(type="RandomFlip", prob=0.5), dict(type="PackDetInputs")]
    data = LabelledImages(picture(tmp_path, np.array([[False, False, True]])), steps)
    assert data.get_cat_ids(0) == [0, 1]
    for seed in range(30):
        seed_host(seed)
        item = data[0]
        regions, white = item["data_samples"].ignored_instances, item["inputs"][0] > 0
        covered = {label: torch.zeros_like(white) for label in (1, 5)}
        for label, (x1, y1, x2, y2) in zip(regions.labels.tolist(), regions.bboxes.tensor.round().int(), strict=True):
            covered[label][y1:y2, x1:x2] = True
        assert torch.equal(covered[1], white) and covered[5].all()


def learner_for(data, config=TINY, recipe=None, **settings):
    config = recipes.compose(read_config(str(config)), None, {"recipe": recipe} if recipe else {})
    recipes.set_classes(config, CLASSES)
    return DetectionLearner(config, LearnerSettings(precision="float32", **settings), data, Ranks(), Progress())


@pytest.mark.parametrize(
    ("recipe", "settings", "ignores"),
    [
        (None, {}, True),
        (None, dict(addons={"learning-loss": {}}), True),
        (None, dict(ignore_crowds=False), False),
        ("voc/atss", {}, False),
        ("coco/atss", dict(ignore_crowds=True), True),
    ],
)
def test_crowds_are_ignored_except_in_the_published_protocols(tmp_path, recipe, settings, ignores):
    data = picture(tmp_path)
    model = learner_for(data, recipe=recipe, **settings)._build(False, data).train()
    plain, crowded = (score_gradients(model, "bbox_head", crowd=crowd)[0] for crowd in (False, True))
    assert torch.equal(plain, crowded) != ignores


def test_the_published_protocols_are_known():
    assert all(recipes.is_published_protocol(recipes.read_detector("ssd", family)) for family in ("coco", "voc"))
    assert not recipes.is_published_protocol(recipes.read_detector("ssd")) and not recipes.is_published_protocol(
        Config()
    )


@pytest.mark.parametrize("metric", ["coco", "voc07"])
def test_a_detection_of_an_unchecked_class_is_not_scored(tmp_path, metric):
    one = picture(tmp_path)
    empty = replace(
        one, counts=np.array([1]), **{k: getattr(one, k)[1:] for k in ("labels", "boxes", "ignored", "areas")}
    )
    truth, box = Dataset.concat([one, empty]), one.boxes[0]
    found = Predictions(["one", "empty"], [1, 1], [0, 0], [0.6, 0.9], boxes=[box, box], num_classes=3)
    learner = learner_for(one, metric=metric)
    assert learner.evaluate(found, truth).metrics["AP50"] == pytest.approx(0.5)
    truth = replace(truth, unchecked=np.array([[False, False, False], [True, False, False]]))
    assert learner.evaluate(found, truth).metrics["AP50"] == pytest.approx(1)
