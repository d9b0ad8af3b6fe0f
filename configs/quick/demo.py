# `ppal demo`: a very small ATSS for 128×96 scenes, trained from nothing so that it needs no download.
_base_ = "atss.py"

al = dict(strategy="ppal", initial=30, budget=30, rounds=3, min_epoch_steps=50)
model = dict(
    backbone=dict(
        _delete_=True,
        type="ResNet",
        depth=18,
        stem_channels=24,
        base_channels=24,
        num_stages=2,
        strides=(1, 2),
        dilations=(1, 1),
        out_indices=(1,),
        norm_eval=False,
    ),
    neck=dict(in_channels=[48], num_outs=1, add_extra_convs=False),
    bbox_head=dict(stacked_convs=1, anchor_generator=dict(octave_base_scale=3, strides=[8])),
)
train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="LoadAnnotations", with_bbox=True),
            dict(type="RandomResize", scale=(128, 96), ratio_range=(0.75, 1.0), keep_ratio=True),
            dict(type="YOLOXHSVRandomAug", hue_delta=90),
            dict(type="PackDetInputs"),
        ]
    )
)
val_dataloader = dict(batch_size=32)
_base_.val_dataloader.dataset.pipeline[1].scale = (128, 96)
train_cfg = dict(max_epochs=8)
optim_wrapper = dict(optimizer=dict(lr=5e-3), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=1))))
