_base_ = ["mmdet::ssd/ssd300_coco.py", "_recipe.py"]
globals().update(_base_.protocol, recipe="quick/ssd")

widths = (128, 256, 512, 128, 128)
model = dict(
    data_preprocessor=_base_.normalisation,
    backbone=dict(_base_.backbone, out_indices=(2, 3, 4)),
    neck=dict(
        in_channels=widths[:3], out_channels=widths, level_strides=(2, 2), level_paddings=(1, 1), l2_norm_scale=None
    ),
    bbox_head=dict(
        in_channels=widths,
        anchor_generator=dict(
            _delete_=True,
            type="SSDAnchorGenerator",
            scale_major=False,
            strides=[8, 16, 32, 64, 128],
            ratios=[[2], [2, 3], [2, 3], [2, 3], [2]],
            min_sizes=[14, 32, 64, 128, 224],
            max_sizes=[32, 64, 128, 224, 288],
        ),
    ),
    test_cfg=dict(nms_pre=300, max_per_img=100),
)
