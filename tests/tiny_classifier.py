# The classification demo's model, trained for a moment.
_base_ = "ppal::quick/demo-classifier.py"

al = dict(initial=20, budget=5, rounds=2, min_epoch_steps=6, checkpoint_seconds=0)
model = dict(options=dict(channels=(8, 8, 16, 16), stem_width=8), dropout_passes=5)
train_dataloader = dict(batch_size=12)
train_cfg = dict(max_epochs=3)
param_scheduler = [dict(type="MultiStepLR", milestones=[2])]
