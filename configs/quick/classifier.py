# Fine-tune a pretrained timm model: a minute or so a round on a laptop CPU, from a hundred images up.
model = dict(type="TimmClassifier", backbone="resnet18.a1_in1k", flexible_size=96, crop="resized", dropout=0.2)
al = dict(min_epoch_steps=25)
train_dataloader = dict(batch_size=32, num_workers=0)
val_dataloader = dict(batch_size=128, num_workers=0)
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=8)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=2e-3, weight_decay=0.05, fused=True),
    paramwise_cfg=dict(norm_decay_mult=0, bias_decay_mult=0, custom_keys=dict(backbone=dict(lr_mult=0.25))),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=20),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.02, by_epoch=False),
]
default_hooks = dict(logger=dict(type="LoggerHook", interval=50))
visualizer = dict(type="Visualizer", vis_backends=[dict(type="LocalVisBackend")])
