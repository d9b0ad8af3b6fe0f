_base_ = ["../coco/fcos.py", "_protocol.py"]
globals().update(_base_.voc_protocol, recipe="voc/fcos")
