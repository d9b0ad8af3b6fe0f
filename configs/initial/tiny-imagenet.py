# From 10%, then 10,000 at a time.
_base_ = "cifar10.py"

al = dict(data="data/tiny-imagenet-200", budget=10000)
model = dict(size=64, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
