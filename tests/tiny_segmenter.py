_base_ = "ppal::quick/segmenter.py"

al = dict(initial=8, budget=4, rounds=2, min_epoch_steps=8, checkpoint_seconds=0)
model = dict(
    backbone="resnet10t",
    pretrained=False,
    options=dict(channels=(8, 8, 16, 16), stem_width=8),
    width=16,
    size=48,
    crop=(32, 48),
)
train_dataloader = dict(batch_size=4)
train_cfg = dict(max_epochs=3)
optim_wrapper = dict(optimizer=dict(lr=0.02))
param_scheduler = [dict(type="MultiStepLR", milestones=[2])]
