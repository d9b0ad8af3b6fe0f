_base_ = ["mmdet::ddod/ddod_r50_fpn_1x_coco.py", "_recipe.py"]
globals().update(_base_.protocol, recipe="quick/ddod")

model = _base_.dense_model
model.bbox_head.update(use_dcn=False, anchor_generator=dict(octave_base_scale=4))  # deformable is slow on a CPU
