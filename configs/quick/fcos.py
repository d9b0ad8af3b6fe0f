_base_ = ["mmdet::fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py", "_recipe.py"]
globals().update(_base_.protocol, recipe="quick/fcos")

model = _base_.dense_model
model.bbox_head.update(
    center_sampling=True,
    centerness_on_reg=True,
    norm_on_bbox=True,
    regress_ranges=((-1, 32), (32, 64), (64, 128), (128, 256), (256, 1e8)),
    loss_bbox=dict(type="GIoULoss", loss_weight=2.0),
)
