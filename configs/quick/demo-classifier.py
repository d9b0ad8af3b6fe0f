# `ppal demo --task classification`: a very small ResNet for single digits, trained from nothing.
_base_ = "classifier.py"

al = dict(strategy="ppal", initial=20, budget=20, rounds=3, flip=False)
model = dict(
    backbone="resnet10t",
    pretrained=False,
    options=dict(channels=(16, 32, 48, 64), stem_width=16, zero_init_last=False),
    size=32,
    crop="padded",
)
optim_wrapper = dict(optimizer=dict(lr=5e-3), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=1))))
