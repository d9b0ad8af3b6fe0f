_base_ = ["../coco/retinanet.py", "_protocol.py"]
globals().update(_base_.voc_protocol, recipe="voc/retinanet")
