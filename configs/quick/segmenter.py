# A pretrained timm model under a small pyramid decoder: under a minute a round on a laptop CPU.
model = dict(type="TimmSegmenter", backbone="resnet18.a1_in1k", size=256, crop=(160, 192))
al = dict(min_epoch_steps=40)
train_dataloader = dict(batch_size=8, num_workers=0)
val_dataloader = dict(batch_size=8, num_workers=0)
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=6)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=4e-3, weight_decay=0.05, fused=True),
    paramwise_cfg=dict(norm_decay_mult=0, bias_decay_mult=0, custom_keys=dict(backbone=dict(lr_mult=0.25))),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=20),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.02, by_epoch=False),
]
default_hooks = dict(logger=dict(type="LoggerHook", interval=50))
visualizer = dict(type="Visualizer", vis_backends=[dict(type="LocalVisBackend")])
