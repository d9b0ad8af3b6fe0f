# What the quick recipes share: a few minutes a round on a laptop CPU, from a few dozen images up.
#
# MMEngine refuses two bases that set the same key, so these settings wait under `protocol`. Each detector's file
# inherits from its stock config and from this file, and lays them over the stock ones in one line.
size = 288
backbone = dict(_delete_=True, type="TimmBackbone", model_name="resnet18.a1_in1k", frozen_stages=1)
normalisation = dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], bgr_to_rgb=True, pad_size_divisor=32)
dense_model = dict(
    data_preprocessor=normalisation,
    backbone=dict(backbone, out_indices=(2, 3, 4)),
    neck=dict(in_channels=[128, 256, 512], out_channels=64, start_level=0, add_extra_convs="on_output"),
    bbox_head=dict(in_channels=64, feat_channels=64, stacked_convs=2),
    test_cfg=dict(nms_pre=300),
)

protocol = dict(
    custom_imports=dict(imports=["ppal.learners.detection"]),
    al=dict(min_epoch_steps=40),
    train_dataloader=dict(
        batch_size=8,
        num_workers=0,
        persistent_workers=False,
        dataset=dict(
            _delete_=True,
            type="CocoDataset",
            ann_file="",
            pipeline=[
                dict(type="LoadImageFromFile"),
                dict(type="LoadAnnotations", with_bbox=True),
                dict(type="RandomResize", scale=(size, size), ratio_range=(0.7, 1.3), keep_ratio=True),
                dict(type="RandomCrop", crop_size=(size, size), allow_negative_crop=True),
                dict(type="FilterAnnotations", min_gt_bbox_wh=(1, 1), keep_empty=False),
                dict(type="YOLOXHSVRandomAug"),
                dict(type="RandomFlip", prob=0.5),
                dict(type="PackDetInputs"),
            ],
        ),
    ),
    val_dataloader=dict(
        batch_size=8,
        num_workers=0,
        persistent_workers=False,
        dataset=dict(
            pipeline=[
                dict(type="LoadImageFromFile"),
                dict(type="Resize", scale=(size, size), keep_ratio=True),
                dict(type="PackDetInputs", meta_keys=("img_id", "img_path", "ori_shape", "img_shape", "scale_factor")),
            ]
        ),
    ),
    train_cfg=dict(max_epochs=6),
    optim_wrapper=dict(
        _delete_=True,
        type="OptimWrapper",
        optimizer=dict(type="AdamW", lr=2e-3, weight_decay=0.05, fused=True),
        paramwise_cfg=dict(norm_decay_mult=0, bias_decay_mult=0, custom_keys=dict(backbone=dict(lr_mult=0.15))),
        clip_grad=dict(max_norm=10),
    ),
    param_scheduler=[
        dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=30),
        dict(type="CosineAnnealingLR", eta_min_ratio=0.02, by_epoch=False),
    ],
    auto_scale_lr=dict(enable=False, base_batch_size=8),
)
