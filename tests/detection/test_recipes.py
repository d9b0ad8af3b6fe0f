"""The shipped configs, and how a config, a detector and options combine."""

import numpy as np
import pytest

from ppal import datasets
from ppal.learners.detection import recipes
from ppal.learners.detection.data import training_set
from ppal.learners.detection.recipes import DETECTORS, fit_classes, without_flips

# isort: split
from mmdet.registry import MODELS
from mmdet.utils import register_all_modules
from mmengine.config import Config

from ppal.learners.engine.configs import nodes, read_config, type_name
from ppal.loop.settings import Settings
from tests.support import ROOT, ppal_cli, results_of

TYPES = dict(zip(DETECTORS, ["FasterRCNN", "RetinaNet", "SingleStageDetector", "FCOS", "ATSS", "DDOD"], strict=True))
every_detector = pytest.mark.parametrize("detector", DETECTORS)


def compose(config, detector, options):
    return recipes.compose(read_config(config) if config else Config(), detector, options)


@pytest.fixture(autouse=True)
def scope():
    register_all_modules()


@every_detector
@pytest.mark.parametrize("family", ["quick", "coco", "voc"])
def test_every_config_builds(family, detector):
    config = compose(str(ROOT / f"configs/{family}/{detector}.py"), None, {"al.data": "anywhere"})
    assert Settings.parse("al", config.al).metric == ("voc07" if family == "voc" else "coco")
    fit_classes(config, ("a", "b", "c"))
    model = MODELS.build(config.model)
    assert type(model).__name__ == TYPES[detector]
    assert getattr(model, "roi_head", model).bbox_head.num_classes == 3


@pytest.mark.parametrize("detector", ["retinanet", "fcos", "atss", "ddod"])
@pytest.mark.parametrize(
    ("family", "expected"),
    [
        ("coco", (2365, 2365, 4, 0.01, (1333, 800), 2.0, 0.5, 0.05, 0.6)),
        ("voc", (827, 414, 6, 0.002, (1000, 600), 1.5, 0.4, 0.01, 0.5)),
    ],
)
def test_the_published_protocols(family, detector, expected):
    config = compose(f"ppal::{family}/{detector}.py", None, {})
    al, model, test = config.al, config.model, config.model.test_cfg
    (scale,) = {node["scale"] for node in nodes([config.train_dataloader, config.val_dataloader]) if "scale" in node}
    training = config.optim_wrapper.optimizer.lr, scale, model.bbox_head.loss_cls.gamma
    assert (
        al.initial,
        al.budget,
        al.rounds,
        *training,
        test.nms.iou_threshold,
        test.score_thr,
        al.scoring.nms_iou,
    ) == expected
    assert (config.train_dataloader.batch_size, config.train_cfg.max_epochs, test.nms_pre, al.scoring.nms_pre) == (
        8,
        26,
        5000,
        3000,
    )
    assert (config.param_scheduler[0].end, config.param_scheduler[1].milestones) == (500, [20])
    assert model.backbone.norm_eval and not model.backbone.norm_cfg.requires_grad


def test_a_detectors_name_keeps_the_protocol_and_the_users_changes(tmp_path):
    (tmp_path / "mine.py").write_text('_base_ = "ppal::voc/retinanet.py"\ntrain_cfg = dict(max_epochs=3)')
    config = compose(str(tmp_path / "mine.py"), "ssd", {})
    assert (config.model.bbox_head.type, config.train_cfg.max_epochs, config.al.initial) == ("SSDHead", 3, 827)
    assert config.val_dataloader == compose("ppal::voc/ssd.py", None, {}).val_dataloader


def test_a_detectors_file_brings_its_model_into_a_protocol():
    config = compose("ppal::coco/retinanet.py", "mmdet::gfl/gfl_r50_fpn_1x_coco.py", {})
    assert (config.model.type, config.train_cfg.max_epochs) == ("GFL", 26)


def test_settings_alone_go_on_top_of_the_quick_recipe(tmp_path):
    (tmp_path / "mine.py").write_text("al = dict(budget=7)\nmodel = dict(backbone=dict(frozen_stages=2))")
    config = compose(str(tmp_path / "mine.py"), "fcos", {"al.seed": 4})
    assert (config.model.type, config.model.backbone.frozen_stages, config.al.budget, config.al.seed) == (
        "FCOS",
        2,
        7,
        4,
    )


@pytest.mark.parametrize("flip", [True, False])
def test_flips_can_be_switched_off(scenes, flip):
    config = compose(None, "atss", {})
    dataset, _ = training_set(config if flip else without_flips(config), datasets.load(scenes).train)
    np.random.seed(0)
    assert any(dataset[row]["data_samples"].flip for row in range(20)) == flip


def test_flips_are_off_in_the_pipelines_of_hooks_too():
    config = without_flips(compose(None, "mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py", {}))
    assert [node["prob"] for node in nodes(config.custom_hooks) if type_name(node) == "RandomFlip"] == [0]


def test_confirmed_empty_images_are_trained_on(scenes):
    data = datasets.load(scenes).train.take(np.arange(3))
    empty = datasets.Dataset(
        data.images,
        data.classes,
        np.zeros(3, int),
        *(c[:0] for c in (data.labels, data.boxes, data.ignored, data.areas)),
    )
    dataset, _ = training_set(compose("ppal::coco/retinanet.py", None, {}), empty)
    assert [len(dataset[row]["data_samples"].gt_instances) for row in range(len(dataset))] == [0, 0, 0]


@pytest.mark.slow
@every_detector
@pytest.mark.parametrize(
    ("family", "data"), [("quick", "tiny-coco"), ("coco", "tiny-coco"), ("voc", "voc-100/gts/pascalvoc_format")]
)
def test_every_config_runs_a_shortened_round(shared, tmp_path, family, data, detector):
    """Two steps from random weights, on small inputs: this shows that the parts fit, and nothing of accuracy."""
    path = f"ppal::{family}/{detector}.py"
    options = ["train_cfg.max_epochs=1", "train_dataloader.batch_size=2", "model.backbone.init_cfg=None"]
    if family == "quick":
        options = ["train_cfg.max_epochs=1", "al.min_epoch_steps=1", "model.backbone.pretrained=False"]
    elif detector == "ssd":
        options += ["train_dataloader.dataset.times=1"]
    else:
        options += [
            "train_dataloader.dataset.pipeline.2.scale=(200,120)",
            "val_dataloader.dataset.pipeline.1.scale=(200,120)",
        ]
    arguments = "--data", shared / "data" / data, "--initial", 4, "--budget", 2, "--rounds", 1, "--work-dir", tmp_path
    done = ppal_cli("run", path, *arguments, "--cfg-options", *options)
    assert done.code == 0, done.err
    rounds = results_of(tmp_path)["rounds"]
    assert [one["images"] for one in rounds] == [4, 6] and ("AP" in rounds[1]["metrics"]) == (family != "voc")
