"""What makes training and prediction faster, against the plain way."""

from copy import deepcopy

import numpy as np
import pytest
import torch
import torchvision.ops as tv
from PIL import Image
from torch import nn

from ppal import datasets
from ppal.learners import Request, registry
from ppal.learners.detection import decoding
from ppal.learners.detection.data import LabelledImages, UnlabelledImages
from ppal.learners.engine.configs import read_config
from ppal.learners.engine.folding import fold, foldable
from ppal.learners.engine.optimizer import streamline
from ppal.learners.protocol import LearnerSettings
from ppal.learners.ranks import Ranks
from ppal.learners.repairs import interpolation
from ppal.progress import Progress

# isort: split
from mmdet.utils import register_all_modules
from mmengine.optim import build_optim_wrapper


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_same_with_gradients(ours, theirs, inputs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    direction = torch.randn_like(theirs)
    gradients = [torch.autograd.grad(value, inputs, direction) for value in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


def maps_of(*shape):
    return torch.randn(shape).contiguous(memory_format=torch.channels_last).requires_grad_()


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("sampling_ratio", [0, 2])
def test_roi_align_equals_torchvisions_also_for_empty_boxes_and_beyond_the_edges(aligned, sampling_ratio):
    maps, corners = maps_of(2, 5, 11, 17), torch.rand(60, 2) * 50 - 10
    sides = torch.rand(60, 2) * 30 * (torch.rand(60, 2) > 0.1)
    rois = torch.cat([torch.randint(2, (60, 1)), corners, corners + sides], 1)
    arguments = maps, rois, (3, 4), 0.5, sampling_ratio, aligned
    assert interpolation.suits(maps) and not interpolation.suits(maps.contiguous())
    assert_same_with_gradients(interpolation.roi_align(*arguments), tv.roi_align(*arguments), maps)


@pytest.mark.parametrize("modulated", [False, True])
def test_deformable_convolution_equals_torchvisions(modulated):
    maps, weight, bias = maps_of(2, 4, 9, 12), maps_of(5, 4, 3, 2), torch.randn(5)
    offset, mask = (3 * torch.randn(2, 12, 5, 10)).requires_grad_(), maps_of(2, 6, 5, 10) if modulated else None
    arguments = maps, offset, weight, bias, (2, 1), (1, 0), (1, 2), mask
    inputs = [maps, offset, weight] + [mask] * modulated
    assert_same_with_gradients(interpolation.deform_conv2d(*arguments), tv.deform_conv2d(*arguments), inputs)


class Tangle(nn.Module):
    """Only the first pair may be folded: one convolution also feeds a sum, and one serves two batch norms."""

    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(3, 3, 3, padding=1) for _ in range(3))
        self.norms = nn.ModuleList(nn.BatchNorm2d(3) for _ in range(4))
        for name, value in self.state_dict().items():
            value.copy_(torch.rand(value.shape) + 0.5 if "norms" in name else value)

    def forward(self, x):
        x = self.convs[1](self.norms[0](self.convs[0](x)).relu_())
        x = x + self.norms[1](x)
        return self.norms[2](self.convs[2](x)) + self.norms[3](self.convs[2](-x))


@pytest.mark.parametrize("for_training", [False, True])
def test_folding_changes_no_output_or_gradient_and_follows_new_weights(for_training):
    model, images = Tangle().eval(), torch.randn(2, 3, 6, 6)
    pairs = foldable(model, model, images)
    assert pairs == {"convs.0": "norms.0"}
    fold(model, pairs, for_training)
    for training in False, False, True:
        plain = Tangle().train(training)
        model.train(training).load_state_dict(plain.state_dict())
        with torch.no_grad():
            torch.testing.assert_close(model(images), plain(images))
        gradients = [torch.autograd.grad(one(images).square().mean(), [*one.parameters()]) for one in (model, plain)]
        torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("optimizer", [dict(type="AdamW", fused=True), dict(type="SGD", momentum=0.9)])
def test_a_streamlined_optimiser_has_the_same_weights_state_and_log(optimizer):
    config = dict(optimizer=optimizer | dict(lr=0.01, weight_decay=0.1), clip_grad=dict(max_norm=1))
    config["paramwise_cfg"] = dict(bias_lr_mult=2, norm_decay_mult=0)
    first, images, ends, logs = Tangle(), torch.randn(10, 2, 3, 6, 6), [], []
    for quick in False, True:
        wrapper = build_optim_wrapper(model := deepcopy(first), deepcopy(config))
        if quick:
            streamline(wrapper)
        for batch in images:
            wrapper.update_params(model(batch).square().mean())
        state = wrapper.state_dict()
        ends.append((model.state_dict(), state["state"], [group["params"] for group in state["param_groups"]]))
        logs.append(wrapper.message_hub.get_scalar("train/grad_norm").data[0].tolist())
    torch.testing.assert_close(*ends, atol=0, rtol=0)
    assert logs[1] == logs[0] + logs[0][-10:]


@pytest.fixture
def photo(tmp_path):
    """A large JPEG that its EXIF turns upright, with one bright box."""
    pixels = np.zeros((1203, 901, 3), np.uint8)
    pixels[400:1000, 160:480] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(pixels)).save(tmp_path / "photo.jpg", exif=exif)
    register_all_modules()
    box = np.array([[160.0, 400, 480, 1000]])
    columns = np.ones(1, int), np.zeros(1, int), box, np.zeros(1, bool), np.ones(1)
    return datasets.Dataset(datasets.scan(tmp_path).images, ("box",), *columns)


def bright_box(image):
    rows, columns = (image[0] > 127).nonzero().T
    return torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]).float()


def test_a_reduced_photo_leads_back_to_its_own_pixels(photo):
    steps = [dict(type="LoadImageFromFile"), dict(type="Resize", scale=(200, 100), keep_ratio=True)]
    loader = dict(pipeline=[*steps, dict(type="PackDetInputs")])
    plain, reduced = (UnlabelledImages(loader, [photo.images], reduce)[0, 0] for reduce in (False, True))
    sample = reduced["data_samples"]
    assert sample.ori_shape == (1203, 901) and reduced["inputs"].shape[2] == 100
    assert not torch.equal(plain["inputs"], reduced["inputs"])
    expected = torch.tensor(photo.boxes[0] * np.tile(sample.scale_factor, 2)).float()
    torch.testing.assert_close(bright_box(reduced["inputs"]), expected, atol=0.75, rtol=0)


@pytest.mark.parametrize("room", [0, 10**6])
def test_a_reduced_or_remembered_photo_keeps_its_boxes_in_training(photo, room, monkeypatch):
    monkeypatch.setattr(decoding, "CACHE_BYTES", room)
    pipeline = [
        dict(type="LoadImageFromFile"),
        dict(type="LoadAnnotations"),
        dict(type="RandomResize", scale=(100, 100), ratio_range=(0.7, 1.3), keep_ratio=True),
        dict(type="RandomFlip", prob=0.5),
        dict(type="PackDetInputs"),
    ]
    dataset = LabelledImages(photo, pipeline, reduce=True)
    np.random.seed(0)
    for item in [dataset[0] for _ in range(4)]:
        boxes = item["data_samples"].gt_instances.bboxes.tensor
        torch.testing.assert_close(bright_box(item["inputs"]), boxes[0], atol=0.75, rtol=0)
    assert bool(dataset.pipeline.transforms[0]._kept) == bool(room)


def test_a_gpus_batches_and_threads_give_the_table_of_single_images(finished, scenes):
    config, data = read_config(str(finished / "config.py")), datasets.load(scenes).val
    config.val_dataloader.batch_size = 1
    learner = registry.create_trainer(config, LearnerSettings(precision="float32"), data, Ranks(), Progress())
    learner.load(finished / "round-2/model.pth")
    chunks, requests = [data.images.take(np.arange(10)), data.images], {"all": Request({"boxes", "embedding"})}
    single = list(learner.predict(chunks, requests))
    learner._own_batches, learner._loading_threads = True, 2
    assert [len(rows) for rows in learner._plan(chunks[0])] == [8, 2]
    for ours, theirs in zip(learner.predict(chunks, requests), single, strict=True):
        assert ours["all"].image_ids == theirs["all"].image_ids and len(ours["all"].scores)
        np.testing.assert_allclose(ours["all"]["embedding"], theirs["all"]["embedding"], atol=1e-4)
        np.testing.assert_allclose(ours["all"].scores, theirs["all"].scores, atol=1e-4)
