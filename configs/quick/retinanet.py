_base_ = ["mmdet::retinanet/retinanet_r50_fpn_1x_coco.py", "_recipe.py"]
globals().update(_base_.protocol, recipe="quick/retinanet")

model = _base_.dense_model
model.bbox_head.update(norm_cfg=dict(type="GN", num_groups=16), anchor_generator=dict(octave_base_scale=2))
