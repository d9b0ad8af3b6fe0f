_base_ = ["../coco/ssd.py", "_protocol.py"]
recipe = "voc/ssd"

al = dict(_base_.voc_protocol.al, initial=1000, budget=1000, rounds=9)  # not confirmed against the authors' code
model = dict(bbox_head=dict(num_classes=20, anchor_generator=dict(basesize_ratio_range=(0.2, 0.9))))
train_dataloader = dict(dataset=dict(dataset=_base_.voc_dataset))
val_dataloader = dict(dataset=_base_.voc_dataset)
