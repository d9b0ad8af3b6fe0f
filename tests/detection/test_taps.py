"""The taps on the six stock configs, against stock MMDetection and against answers worked out without them."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from scipy.ndimage import map_coordinates
from torchvision.ops import box_iou

from ppal.learners.repairs import detectors  # noqa: F401

# isort: split
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.utils import register_all_modules
from mmengine.structures import InstanceData

from ppal.learners.detection import transfers
from ppal.learners.detection.shortlist import can_shortlist, shortlist
from ppal.learners.detection.taps import choose_box_tap, choose_positive_tap
from ppal.learners.detection.taps.general import GeneralBoxTap
from ppal.learners.engine.configs import nodes, read_config
from ppal.learners.engine.difficulty import RunningDifficulty, sample_difficulty
from tests.detection import weights

STOCK = weights.STOCK | {
    "fcos in strides": "fcos/fcos_r50-caffe_fpn_gn-head-center-normbbox-centeronreg-giou_1x_coco.py"
}
CLASSES = 5
SCALE = 2.0, 1.6  # from the original image to the network's input


def make_batch(name):
    """A wide image, a tall one and one with no boxes, so that each is padded. No class is twice in an image."""
    shapes = [(300, 380), (350, 300), (300, 310)] if name == "ssd" else [(100, 200), (170, 90), (64, 96)]
    boxes = [
        {0: (0.1, 0.1, 0.4, 0.8), 1: (0.6, 0.3, 0.95, 0.9)},
        {1: (0.1, 0.1, 0.9, 0.4), 3: (0.2, 0.55, 0.8, 0.95)},
        {},
    ]
    generator = torch.Generator().manual_seed(0)
    batch = {"inputs": [], "data_samples": []}
    for (height, width), truth in zip(shapes, boxes, strict=True):
        original = round(height / SCALE[1]), round(width / SCALE[0])
        sample = DetDataSample(metainfo=dict(img_shape=(height, width), ori_shape=original, scale_factor=SCALE))
        corners = torch.tensor(list(truth.values())).reshape(-1, 4) * torch.tensor([width, height] * 2)
        sample.gt_instances = InstanceData(bboxes=corners, labels=torch.tensor(list(truth), dtype=torch.long))
        coarse = torch.rand(1, 3, 12, 12, generator=generator) * 255
        batch["inputs"].append(torch.nn.functional.interpolate(coarse, (height, width), mode="bilinear")[0].byte())
        batch["data_samples"].append(sample)
    return batch


@pytest.fixture(scope="module", params=STOCK)
def detector(request):
    """A stock model with random weights, scaled layer by layer so that it detects many different boxes."""
    register_all_modules()
    config = read_config(f"mmdet::{STOCK[request.param]}").model
    config.backbone.init_cfg = None
    for node in nodes(config):
        node.update({"num_classes": CLASSES} if "num_classes" in node else {})
    if request.param == "faster-rcnn":  # fewer RoIs, for speed
        config.test_cfg.rpn.max_per_img, config.train_cfg.rcnn.sampler.num = 100, 64
    torch.manual_seed(0)
    model, batch = MODELS.build(config).eval(), make_batch(request.param)
    weights.standardise(model, batch)
    return request.param, model, batch


def losses(model, batch):
    torch.manual_seed(1)
    return model.train()(**model.data_preprocessor(deepcopy(batch), training=True), mode="loss")


@torch.no_grad()
def predict(model, batch):
    return [sample.pred_instances for sample in model.eval().test_step(deepcopy(batch))]


def box_tap(model, batch):
    with torch.no_grad():
        return choose_box_tap(model.eval(), lambda: model.test_step(deepcopy(batch)))


def flat(maps, image, width):
    return torch.cat([level[image].permute(1, 2, 0).reshape(-1, width) for level in maps])


def dense_boxes(head, outputs, image, shape=None):
    """Every prior's decoded box and its level."""
    priors = head.prior_generator.grid_priors([level.shape[2:] for level in outputs[0]], device="cpu")
    levels = torch.cat([torch.full([len(part)], level) for level, part in enumerate(priors)])
    regression = flat(outputs[1], image, 4).detach()
    if getattr(head, "norm_on_bbox", False) and head.training:
        regression = regression * torch.tensor(head.strides)[levels, None]
    return head.bbox_coder.decode(torch.cat(priors), regression, max_shape=shape), levels


def test_losses_are_identical_and_difficulty_moves(detector):
    _, model, batch = detector
    attributes = [set(vars(module)) for module in model.modules()]
    with torch.no_grad():
        stock = losses(deepcopy(model), batch)  # DDOD's loss depends on its earlier calls
        with choose_positive_tap(model) as tap:
            tapped = losses(model, batch)
    assert model.parse_losses(stock)[0].isfinite()
    torch.testing.assert_close(tapped, stock, rtol=0, atol=0)
    assert all(
        set(vars(module)) - known <= {"featmap_sizes"}
        for module, known in zip(model.modules(), attributes, strict=True)
    )

    labels, probs, ious = (torch.cat(column) for column in zip(*tap.drain(), strict=True))
    difficulty = RunningDifficulty(CLASSES)
    difficulty.update(labels, sample_difficulty(probs, ious))
    assert (difficulty.value < 1).tolist() == [True, True, False, True, False]


def test_positives_are_the_samples_whose_true_class_the_loss_pushes_up(detector):
    name, model, batch = detector
    head = model.roi_head.bbox_head if name == "faster-rcnn" else model.bbox_head
    seen = {}
    handles = [head.register_forward_hook(lambda _, __, outputs: seen.update(outputs=outputs))]
    if name == "faster-rcnn":
        handles.append(
            model.roi_head.bbox_roi_extractor.register_forward_pre_hook(lambda _, args: seen.update(rois=args[1]))
        )
    with choose_positive_tap(model) as tap:
        loss = losses(model, batch)["loss_cls"]
    for handle in handles:
        handle.remove()
    outputs = seen["outputs"]
    gradients = torch.autograd.grad(sum(part.sum() for part in loss) if isinstance(loss, list) else loss, outputs[0])

    expected = []
    for image, sample in enumerate(batch["data_samples"]):
        for label, truth in zip(sample.gt_instances.labels.tolist(), sample.gt_instances.bboxes, strict=True):
            if name == "faster-rcnn":
                rois = seen["rois"][:, 1:]
                positive = (seen["rois"][:, 0] == image) & (gradients[0][:, label] < 0) & (rois != truth).any(1)
                probs, boxes = (
                    outputs[0].softmax(1),
                    head.bbox_coder.decode(rois, outputs[1][:, 4 * label : 4 * label + 4]),
                )
            else:
                positive = flat(gradients, image, head.cls_out_channels)[:, label] < 0
                logits = flat(outputs[0], image, head.cls_out_channels)
                probs, boxes = (
                    logits.softmax(1) if name == "ssd" else logits.sigmoid(),
                    dense_boxes(head, outputs, image)[0],
                )
            ious = box_iou(boxes[positive], truth[None])[:, 0]
            expected += [(label, *pair) for pair in zip(probs[positive, label].tolist(), ious.tolist(), strict=True)]
    found = [row for group in tap.drain() for row in zip(*(column.tolist() for column in group), strict=True)]
    assert len(expected) > 3
    np.testing.assert_allclose(sorted(found), sorted(expected), atol=1e-4)


@pytest.mark.parametrize("general", [False, True])
def test_boxes_are_identical(detector, general):
    _, model, batch = detector
    stock, tap = predict(model, batch), box_tap(model, batch)
    assert tap.description.startswith("exact")
    with GeneralBoxTap(model, tap.head) if general else tap:
        tapped = predict(model, batch)
    for ours, theirs in zip(tapped, stock, strict=True):
        assert len(theirs) > 5 and len(ours.features) == len(theirs)
        assert all(torch.equal(ours[name], theirs[name]) for name in ("bboxes", "scores", "labels"))


@torch.no_grad()
def test_fault_each_feature_and_probability_belongs_to_its_box_in_padded_non_square_images(detector):
    name, model, batch = detector
    with box_tap(model, batch):
        tapped = predict(model, batch)
    data = model.data_preprocessor(deepcopy(batch))
    pyramid = model.extract_feat(data["inputs"])
    check = check_roi_head if name == "faster-rcnn" else check_dense_head
    for image, boxes in enumerate(tapped):
        check(model, pyramid, data["data_samples"], image, boxes, boxes.bboxes * torch.tensor(SCALE * 2))


def check_dense_head(model, pyramid, samples, image, found, corners):
    head = model.bbox_head
    outputs = head(pyramid)
    boxes, levels = dense_boxes(head, outputs, image, samples[image].img_shape)
    logits = flat(outputs[0], image, head.cls_out_channels)
    probs = logits.sigmoid() if head.use_sigmoid_cls else logits.softmax(1)
    scores = probs * (flat(outputs[2], image, 1).sigmoid() if len(outputs) == 3 else 1)
    towers = [torch.nn.Sequential(*head.cls_convs)(level)[image] for level in pyramid] if head.use_sigmoid_cls else None
    for row, box in enumerate(corners):
        prior = ((boxes - box).abs().sum(1) + 1e3 * (scores[:, found.labels[row]] - found.scores[row]).abs()).argmin()
        torch.testing.assert_close(boxes[prior], box, atol=1e-3, rtol=0)
        torch.testing.assert_close(found.probs[row], probs[prior])
        expected = probs[prior].sqrt().numpy()
        if towers:
            x, y = ((box[:2] + box[2:]) / 2 / head.prior_generator.strides[levels[prior]][0] - 0.5).tolist()
            tower = towers[levels[prior]].numpy()
            at = [np.arange(len(tower)), np.full(len(tower), y), np.full(len(tower), x)]
            expected = map_coordinates(tower, at, order=1, mode="nearest")
        np.testing.assert_allclose(found.features[row], expected, atol=1e-3)


def check_roi_head(model, pyramid, samples, image, found, corners):
    head = model.roi_head.bbox_head
    torch.testing.assert_close(head.fc_cls(found.features).softmax(1), found.probs)
    assert torch.equal(found.probs[range(len(found)), found.labels], found.scores)
    proposals = model.rpn_head.predict(pyramid, samples, rescale=False)[image].bboxes
    deltas = head.fc_reg(found.features).view(-1, CLASSES, 4)[range(len(found)), found.labels]
    for delta, box in zip(
        deltas, corners, strict=True
    ):  # the feature's own regression leads from a proposal to the box
        decoded = head.bbox_coder.decode(proposals, delta.expand(len(proposals), 4), samples[image].img_shape)
        assert (decoded - box).abs().amax(1).min() < 1e-2


def test_a_second_post_processing_equals_stock_with_those_settings(detector):
    _, model, batch = detector
    with box_tap(model, batch) as tap, torch.no_grad():
        predict(model, batch)
        again = tap.post_process_again(0.8, nms_pre=40, max_per_img=20)
        config, saved = tap.head_config(), deepcopy(tap.head_config())
        try:
            config.update(nms_pre=40, max_per_img=20, nms=dict(iou_threshold=0.8))
            fresh = predict(model, batch)
        finally:
            config.update(saved)
    for ours, theirs in zip(again, fresh, strict=True):
        assert 0 < len(ours) <= 20
        assert all(
            torch.equal(ours[name], theirs[name]) for name in ("bboxes", "scores", "labels", "probs", "features")
        )


@torch.no_grad()
def test_overlaps_count_the_boxes_that_stock_gives_without_nms(detector, monkeypatch):
    _, model, batch = detector
    tap = box_tap(model, batch)
    monkeypatch.setitem(tap.head_config(), "nms_pre", 200)
    with tap:
        assert "overlaps" not in predict(model, batch)[0]
        tap.columns = {"overlaps"}
        counted, everything = tap.post_process_again(None), tap.post_process_again(1.0, max_per_img=10**6)
    for boxes, candidates in zip(counted, everything, strict=True):
        ious = box_iou(boxes.bboxes, candidates.bboxes)
        least, most = ((ious >= 0.5 + margin).sum(1).clamp(min=1) for margin in (1e-4, -1e-4))
        assert ((least <= boxes.overlaps) & (boxes.overlaps <= most)).all()
    assert max(boxes.overlaps.max() for boxes in counted) > 1


def test_no_detections_give_empty_columns(detector, monkeypatch):
    _, model, batch = detector
    tap = box_tap(model, batch)
    monkeypatch.setitem(tap.head_config(), "score_thr", 1.0)
    with tap:
        assert [(len(boxes), boxes.features.shape) for boxes in predict(model, batch)] == [
            (0, (0, tap.feature_width))
        ] * 3


def test_a_shortlist_changes_no_column(detector, monkeypatch):
    name, model, batch = detector
    head, tap = model.rpn_head if name == "faster-rcnn" else model.bbox_head, box_tap(model, batch)
    tap.columns = {"probs", "features", "overlaps"}
    limits = [{}, dict(nms_pre=30, max_per_img=10), dict(score_thr=0.6), dict(score_thr=1.0)]

    def columns():
        with tap, torch.no_grad():
            predict(model, batch)
            return [dict(sorted(boxes.items())) for some in limits for boxes in tap.post_process_again(None, **some)]

    with torch.no_grad():
        maps = model.backbone(model.data_preprocessor(deepcopy(batch))["inputs"])
    monkeypatch.setattr(model.backbone, "forward", lambda _: maps)
    stock = columns()
    assert can_shortlist(head)
    shortlist(head)
    try:
        short = columns()
    finally:
        del head.predict_by_feat
    torch.testing.assert_close(short, stock)


def test_losses_on_the_host_and_their_gradients_are_stock(detector, monkeypatch):
    name, model, batch = detector
    if name == "faster-rcnn":
        pytest.skip("has no dense head")
    stock = model.data_preprocessor(deepcopy(batch), training=True)
    with torch.no_grad():
        maps = [level.requires_grad_() for level in model.extract_feat(stock["inputs"])]
    heads, preprocessor = [deepcopy(model.bbox_head).train() for _ in range(2)], deepcopy(model.data_preprocessor)
    monkeypatch.setattr(transfers, "HOST_LOSS_VALUES", 0 if name == "retinanet" else 10**9)
    assert transfers.upload_without_waiting(preprocessor, labels_too=False)
    transfers.small_losses_on_host(heads[0])
    ours = preprocessor(deepcopy(batch), training=True)
    assert torch.equal(ours["inputs"], stock["inputs"])
    totals = [
        model.parse_losses(head.loss(maps, data["data_samples"]))[0]
        for head, data in zip(heads, [ours, stock], strict=True)
    ]
    torch.testing.assert_close(*[(total, torch.autograd.grad(total, maps)) for total in totals])
