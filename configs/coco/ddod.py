_base_ = ["mmdet::ddod/ddod_r50_fpn_1x_coco.py", "_protocol.py"]
globals().update(_base_.protocol, recipe="coco/ddod")
