"""The hooks in a plain MMEngine Runner, with MMDetection's own data set and loops."""

import pickle

import numpy as np
import pytest
import torch

import ppal.learners.detection  # noqa: F401

# isort: split
from mmengine.config import Config
from mmengine.runner import Runner

from ppal import datasets
from ppal.learners import Training, registry
from ppal.learners.engine.hooks import FiniteLossHook
from ppal.learners.protocol import LearnerSettings
from ppal.learners.ranks import Ranks
from ppal.progress import Progress
from tests.support import TINY, ppal_cli, results_of


def test_a_runs_config_and_model_work_in_stock_mmdetection(finished, scenes, tmp_path):
    config = Config.fromfile(finished / "config.py")
    annotations = str(scenes / "annotations/instances_val.json")
    config.test_dataloader = config.val_dataloader
    config.test_dataloader.dataset.update(
        data_root="",
        ann_file=annotations,
        data_prefix=dict(img=str(scenes / "val")),
        metainfo=dict(classes=tuple("0123456789")),
    )
    config.test_evaluator = [
        dict(type="CocoMetric", ann_file=annotations),
        dict(type="DumpDetResults", out_file_path=str(tmp_path / "boxes.pkl")),
    ]
    config.test_dataloader.dataset.pipeline.insert(2, dict(type="LoadAnnotations"))
    config.update(work_dir=str(tmp_path), load_from=str(finished / "round-2/model.pth"))
    config.custom_hooks = [dict(type="BoxColumnsHook")]
    metrics = Runner.from_cfg(config).test()
    again = ["--checkpoint", config.load_from, "--rounds", 0, "--cfg-options", "al.precision=float32"]
    assert ppal_cli("run", TINY, "--data", scenes, "--work-dir", tmp_path / "run", *again).code == 0
    ours = results_of(tmp_path / "run")["rounds"][0]["metrics"]["AP50"]
    assert ours > 0.02 and metrics["coco/bbox_mAP_50"] == pytest.approx(ours, abs=1e-3)

    boxes = pickle.loads((tmp_path / "boxes.pkl").read_bytes())[0]["pred_instances"]
    assert len(boxes["labels"]) > 0 and boxes["features"].shape == (len(boxes["labels"]), 64)
    assert (boxes["probs"][torch.arange(len(boxes["labels"])), boxes["labels"]] >= boxes["scores"]).all()


def test_a_resumed_ddod_has_the_weights_of_an_undisturbed_one(scenes, tmp_path, monkeypatch):
    options = {"model.backbone.model_name": "test_resnet", "model.backbone.pretrained": False}
    options |= {"model.neck.in_channels": [48, 192, 96], "train_dataloader.batch_size": 2, "train_cfg.max_epochs": 2}
    config, data = (
        registry.compose("detection", Config(), "ddod", options),
        datasets.load(scenes).val.take(np.arange(2)),
    )
    learner = registry.create_trainer(config, LearnerSettings(checkpoint_seconds=0), data, Ranks(), Progress())
    learner.fit(Training(data, data.images, tmp_path / "whole", 0))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(FiniteLossHook, "after_train_iter", lambda _, runner, **__: 1 / (runner.iter - 1))
        learner.fit(Training(data, data.images, tmp_path / "resumed", 0))
    assert (tmp_path / "resumed/resume.pth").exists()
    learner.fit(Training(data, data.images, tmp_path / "resumed", 0))
    weights = [torch.load(tmp_path / name / "model.pth")["state_dict"] for name in ("whole", "resumed")]
    torch.testing.assert_close(*weights, atol=0, rtol=0)
