_base_ = ["../coco/atss.py", "_protocol.py"]
globals().update(_base_.voc_protocol, recipe="voc/atss")
