# Entropic open-set active learning (Safaei et al., AAAI 2024): ten queries of 1,500, from 1% of the known images.
# The paper also has 30% and 40% of the classes known: pass --known. The schedule is that of the other CIFAR configs.
_base_ = "../cifar/_resnet18.py"

al = dict(strategy="eoal", known="20%", initial="1%", budget=1500, rounds=10, warm_start=False)
optim_wrapper = dict(optimizer=dict(lr=0.01))
