_base_ = ["mmdet::atss/atss_r50_fpn_1x_coco.py", "_recipe.py"]
globals().update(_base_.protocol, recipe="quick/atss")

model = _base_.dense_model
model.bbox_head.anchor_generator = dict(octave_base_scale=4)
