_base_ = ["mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py", "_recipe.py"]
globals().update(_base_.protocol, recipe="quick/faster-rcnn")

model = dict(
    backbone=dict(_base_.backbone, out_indices=(2, 3, 4)),
    neck=dict(in_channels=[128, 256, 512], out_channels=64, num_outs=4),
    rpn_head=dict(in_channels=64, feat_channels=64, anchor_generator=dict(scales=[2.5, 4], strides=[8, 16, 32, 64])),
    roi_head=dict(
        bbox_roi_extractor=dict(
            roi_layer=dict(output_size=5, sampling_ratio=2), out_channels=64, featmap_strides=[8, 16, 32]
        ),
        bbox_head=dict(in_channels=64, fc_out_channels=256, roi_feat_size=5),
    ),
    train_cfg=dict(rpn_proposal=dict(nms_pre=300, max_per_img=200), rcnn=dict(sampler=dict(num=96))),
    test_cfg=dict(rpn=dict(nms_pre=300, max_per_img=200)),
)
