_base_ = ["mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py", "_protocol.py"]
globals().update(_base_.protocol, recipe="coco/faster-rcnn")

al.update(initial="20%", budget="5%", rounds=4)  # not confirmed against the authors' code
model = dict(backbone=_base_.frozen_norm, test_cfg=dict(rcnn=_base_.post_processing))
