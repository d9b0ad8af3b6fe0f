# The demo's detector, trained for a second: enough to detect something.
_base_ = "ppal::quick/demo.py"

al = dict(initial=12, budget=5, rounds=2, min_epoch_steps=10, checkpoint_seconds=0)
train_dataloader = dict(batch_size=6)
val_dataloader = dict(batch_size=4)
train_cfg = dict(max_epochs=3)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.1, by_epoch=False, end=5),
    dict(type="MultiStepLR", milestones=[2]),
]
