# The paper runs SSD on VOC alone. This is COCO's labelling protocol with the 300 epochs of that experiment, and with
# SSD's own inputs and NMS. The batch, the rate and its drop are our choice.
_base_ = ["mmdet::ssd/ssd300_coco.py", "_protocol.py"]
recipe = "coco/ssd"

al = _base_.protocol.al
train_dataloader = dict(batch_size=32, dataset=dict(times=5))
train_cfg = dict(max_epochs=60)  # each goes through the images 5 times
optim_wrapper = dict(optimizer=dict(lr=1e-3), clip_grad=dict(max_norm=35, norm_type=2))
param_scheduler = [_base_.protocol.param_scheduler[0], dict(type="MultiStepLR", milestones=[48], gamma=0.1)]
auto_scale_lr = dict(enable=False, base_batch_size=32)
