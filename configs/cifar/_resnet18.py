# What the two CIFAR protocols share: ResNet-18 with a 3×3 stem, from random weights, for 200 epochs.
model = dict(
    type="TimmClassifier",
    backbone="resnet18",
    pretrained=False,
    small_stem=True,
    options=dict(zero_init_last=False),
    size=32,
    crop="padded",
    mean=(0.4914, 0.4822, 0.4465),
    std=(0.2470, 0.2435, 0.2616),
)
al = dict(data="data/cifar-10-batches-py", warm_start=True, precision="float32")
train_dataloader = dict(batch_size=128, num_workers=4)
val_dataloader = dict(batch_size=256, num_workers=4)
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=200)
optim_wrapper = dict(optimizer=dict(type="SGD", lr=0.1, momentum=0.9, weight_decay=5e-4))
param_scheduler = [dict(type="MultiStepLR", milestones=[160], gamma=0.1)]
default_hooks = dict(logger=dict(type="LoggerHook", interval=50))
visualizer = dict(type="Visualizer", vis_backends=[dict(type="LocalVisBackend")])
