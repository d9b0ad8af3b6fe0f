# From 0.1%, then 60 at a time. A mirrored digit is no digit, so nothing is flipped.
_base_ = "cifar10.py"

al = dict(data="data/MNIST", initial="0.1%", budget=60, flip=False, min_epoch_steps=5)
model = dict(mean=(0.1307,) * 3, std=(0.3081,) * 3)
train_dataloader = dict(batch_size=32)
