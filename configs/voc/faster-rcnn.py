_base_ = ["../coco/faster-rcnn.py", "_protocol.py"]
globals().update(_base_.voc_protocol, recipe="voc/faster-rcnn")

model = dict(roi_head=dict(bbox_head=dict(num_classes=20)), test_cfg=dict(rcnn=_base_.voc_post_processing))
