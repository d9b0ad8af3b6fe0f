_base_ = ["../coco/ddod.py", "_protocol.py"]
globals().update(_base_.voc_protocol, recipe="voc/ddod")
