"""Detectors beyond the six, from their stock configs: shrunk, and trained enough to detect something."""

import subprocess
import sys

import pytest

from tests.support import ROOT, TINY, ppal_cli, results_of

SHRUNK = """
_base_ = "mmdet::{stock}"
al = dict(strategy="ppal", initial=20, budget=4, rounds=1, min_epoch_steps=20)
train_cfg = dict(max_epochs=4)
optim_wrapper = dict(_delete_=True, optimizer=dict(type="AdamW", lr=1e-3), clip_grad=dict(max_norm=10))
param_scheduler = [dict(type="LinearLR", start_factor=0.1, by_epoch=False, end=10)]
load = [dict(type="LoadImageFromFile"), dict(type="LoadAnnotations")]
resize, pack = dict(type="Resize", scale=(128, 96), keep_ratio=True), dict(type="PackDetInputs")
train_dataloader = dict(batch_size=4, num_workers=0, dataset=dict(pipeline=[*load, resize, pack]))
val_dataloader = dict(batch_size=8, num_workers=0, dataset=dict(pipeline=[*load, resize, pack]))
resnet = dict(depth=18, base_channels=16, stem_channels=16, frozen_stages=-1, norm_eval=False, init_cfg=None)
fpn = dict(in_channels=[16, 32, 64, 128], out_channels=32)
"""

R_CNN = """
model = dict(
    backbone=resnet,
    neck=fpn,
    rpn_head=dict(in_channels=32, feat_channels=32, anchor_generator=dict(scales=[5])),
    roi_head=dict(bbox_roi_extractor=dict(out_channels=32, roi_layer=dict(output_size=3))),
    train_cfg=dict(rpn_proposal=dict(nms_pre=100, max_per_img=40)),
    test_cfg=dict(rpn=dict(nms_pre=100, max_per_img=40)),
)
heads = _base_.model.roi_head.bbox_head
for head in heads if isinstance(heads, list) else [heads]:
    head.update(in_channels=32, fc_out_channels=64, roi_feat_size=3)
del heads, head
"""

DETECTORS = {
    "gfl": (
        "gfl/gfl_r50_fpn_1x_coco.py",
        "exact (dense head)",
        "model = dict(backbone=resnet, neck=fpn, bbox_head=dict(in_channels=32, feat_channels=64, stacked_convs=1))",
    ),
    "cascade-rcnn": ("cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco.py", "exact (RoI head)", R_CNN),
    "mask-rcnn": ("mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py", "exact (RoI head)", R_CNN),
    "rtmdet": (
        "rtmdet/rtmdet_tiny_8xb32-300e_coco.py",
        "exact (dense head)",
        """
model = dict(
    backbone=dict(widen_factor=0.125, init_cfg=None),
    neck=dict(in_channels=[32, 64, 128], out_channels=32),
    bbox_head=dict(in_channels=32, feat_channels=32),
    test_cfg=dict(nms_pre=300),
)
optim_wrapper["optimizer"]["lr"] = 4e-3
mosaic = dict(type="CachedMosaic", img_scale=(128, 96))
train_dataloader["dataset"]["pipeline"] = [*load, mosaic, dict(type="RandomCrop", crop_size=(128, 96)), pack]
_base_.custom_hooks[0].momentum, _base_.custom_hooks[0].gamma = 0.2, 1
_base_.custom_hooks[1].update(switch_epoch=1, switch_pipeline=[*load, resize, pack])
""",
    ),
    "yolox": (
        "yolox/yolox_s_8xb8-300e_coco.py",
        "general",
        """
model = dict(
    data_preprocessor=dict(batch_augments=[dict(type="BatchSyncRandomResize", random_size_range=(96, 128))]),
    backbone=dict(widen_factor=0.125),
    neck=dict(in_channels=[32, 64, 128], out_channels=32),
    bbox_head=dict(in_channels=32, feat_channels=32),
)
optim_wrapper["optimizer"]["lr"] = 4e-3
train_dataloader["dataset"]["pipeline"] = [dict(type="Mosaic", img_scale=(128, 96)), resize, pack]
_base_.custom_hooks[0].num_last_epochs = 2
_base_.custom_hooks[2].momentum, _base_.custom_hooks[2].gamma = 0.2, 1
""",
    ),
    "dino": (
        "dino/dino-4scale_r50_8xb2-12e_coco.py",
        "general",
        """
layers = dict(num_layers=1, layer_cfg=dict(ffn_cfg=dict(feedforward_channels=128)))
model = dict(
    num_queries=20,
    backbone=resnet,
    neck=dict(in_channels=[32, 64, 128]),
    encoder=layers,
    decoder=layers,
    dn_cfg=dict(group_cfg=dict(num_dn_queries=10)),
    test_cfg=dict(max_per_img=20),
)
""",
    ),
}


SLOW = {"dino", "gfl", "cascade-rcnn", "rtmdet", "yolox"}


@pytest.mark.parametrize("name", [pytest.param(one, marks=[pytest.mark.slow] * (one in SLOW)) for one in DETECTORS])
def test_a_ppal_round(scenes, tmp_path, name):
    stock, tap, changes = DETECTORS[name]
    (tmp_path / "detector.py").write_text(SHRUNK.format(stock=stock) + changes)
    done = ppal_cli("run", "--detector", tmp_path / "detector.py", "--data", scenes, "--work-dir", tmp_path / "run")
    assert done.code == 0, done.err
    assert f"box tap: {tap}" in done.out
    assert ("predictions matched to the labelled boxes" in done.out) == (name != "mask-rcnn")
    first, second = results_of(tmp_path / "run")["rounds"]
    assert first["metrics"]["AP50"] > 0 and min(first["class_difficulty"].values()) < 1
    assert all(scores["dcus"] > 0 for scores in first["scores"]) and second["images"] == 24
    assert sum(scores["cluster_size"] for scores in first["scores"]) > 4


OWN_HEAD = """
from mmdet.models.dense_heads import ATSSHead
from mmdet.registry import MODELS

@MODELS.register_module()
class OwnHead(ATSSHead):
    def loss_by_feat(self, *args, **kwargs):
        return super().loss_by_feat(*args, **kwargs)
"""


def test_a_users_own_head_in_a_fresh_process(scenes, tmp_path):
    (tmp_path / "own_head.py").write_text(OWN_HEAD)
    changes = "custom_imports = dict(imports=['own_head'])\nmodel = dict(bbox_head=dict(type='OwnHead'))"
    (tmp_path / "own.py").write_text(f"_base_ = {str(TINY)!r}\n{changes}")
    arguments = tmp_path / "own.py", "--data", scenes, "--rounds", "1", "--work-dir", tmp_path / "run"
    output = subprocess.check_output([sys.executable, ROOT / "tools/al_train.py", *arguments], text=True)
    assert "box tap: exact (dense head); class difficulty from predictions matched" in output
    assert len(results_of(tmp_path / "run")["rounds"]) == 2


def test_a_model_that_needs_masks_is_refused(scenes):
    assert (
        "trains on masks" in ppal_cli("run", "--data", scenes, "--detector", "mmdet::solo/solo_r50_fpn_1x_coco.py").err
    )
