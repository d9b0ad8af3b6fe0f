# Learning Loss on CIFAR-10 (Yoo and Kweon, CVPR 2019): from 1,000 images to 10,000.
_base_ = "_resnet18.py"

al = dict(strategy="learning-loss", initial=1000, budget=1000, rounds=9, subset=10000)
