# A pretrained timm model under a small pyramid decoder: a minute or two a round on a laptop CPU.
_base_ = "classifier.py"

model = dict(_delete_=True, type="TimmSegmenter", backbone="resnet18.a1_in1k", size=256, crop=(160, 192))
al = dict(min_epoch_steps=40)
train_dataloader = dict(batch_size=8)
val_dataloader = dict(batch_size=8)
train_cfg = dict(max_epochs=6)
optim_wrapper = dict(optimizer=dict(lr=4e-3))
