# `--frozen`: the model embeds each image once, and only a small head trains. A round takes about a second.
_base_ = "classifier.py"

model = dict(frozen=True, flexible_size=128, hidden=256, dropout=0.5)
train_dataloader = dict(batch_size=64)
val_dataloader = dict(batch_size=2048)
train_cfg = dict(max_epochs=6)
