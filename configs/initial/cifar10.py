# The initial-pool study (Chandra et al., PMLR 148, 2021) on CIFAR-10: ResNet-18, from 10%, then 5,000 five times.
# Choose the pool with --initial-strategy and the queries with --strategy. Training follows configs/cifar.
_base_ = "../cifar/_resnet18.py"

al = dict(strategy="random", initial="10%", budget=5000, rounds=5, warm_start=False)
