_base_ = ["mmdet::fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py", "_protocol.py"]
globals().update(_base_.protocol, recipe="coco/fcos")
