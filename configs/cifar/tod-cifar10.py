# Temporal output discrepancy on CIFAR-10 (Huang et al., ICCV 2021): from 10% to 40%, with the semi-supervised loss.
_base_ = "_resnet18.py"

al = dict(
    strategy="cod", initial="10%", budget="5%", rounds=6, subset=25000, addons={"semi-supervised": dict(weight=0.02)}
)
