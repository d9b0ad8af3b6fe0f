# Temporal output discrepancy on Cityscapes (Huang et al., ICCV 2021): from 10% to 40%, with the semi-supervised loss.
# The authors released no segmentation code. The amounts are not confirmed, and the model and the schedule are ours.
_base_ = "../quick/segmenter.py"

al = dict(
    data="data/cityscapes",
    strategy="cod",
    initial="10%",
    budget="5%",
    rounds=6,
    min_epoch_steps=1,
    addons={"semi-supervised": dict(weight=0.05)},
)
model = dict(width=128, size=2048, crop=(688, 688), scales=(0.5, 1.5))
train_dataloader = dict(num_workers=8)
val_dataloader = dict(batch_size=2, num_workers=4)
train_cfg = dict(max_epochs=40)
optim_wrapper = dict(optimizer=dict(lr=1e-3))
