"""The networks and the augmentation that pretexts share. Pixels are (B, 3, size, size) in [0, 1]."""

from itertools import pairwise

import timm
import torch
from torch import Tensor, nn
from torchvision.transforms import v2

from ppal.learners.pretext.options import Options, ResNetOptions

CODE = 128
_AUGMENTATION_GROUPS = 8


def resnet(options: ResNetOptions) -> nn.Module:
    """ResNet-18 with a 3×3 stem and no classifier. It gives 8 × `width` features.

    Each image is standardised first, or the early steps would go on unlearning brightness and contrast.
    """
    # timm would start each block as the identity, from which a short training learns less.
    net = timm.create_model("resnet18", num_classes=0, channels=_plan(options)[0], zero_init_last=False)
    net.conv1 = nn.Conv2d(3, net.bn1.num_features, 3, options.stem_stride, padding=1, bias=False)
    net.maxpool = nn.Identity()
    return nn.Sequential(nn.GroupNorm(1, 3, eps=1e-3, affine=False), net)


def _plan(options: Options) -> tuple[list[int], int]:
    """The widths of the four stages, and the side of the last one's map."""
    return [options.width * 2**stage for stage in range(4)], options.size // 16


def encoder(options: Options, channels: int, outputs: int) -> nn.Module:
    """Four stride-2 convolutions and a linear layer."""
    widths, side = _plan(options)
    stages = [_stage(nn.Conv2d, *pair) for pair in pairwise([channels, *widths])]
    return nn.Sequential(*stages, nn.Flatten(), nn.Linear(widths[-1] * side**2, outputs))


def decoder(options: Options) -> nn.Module:
    """The encoder's mirror, from a code to pixels."""
    widths, side = _plan(options)
    stages = [_stage(nn.ConvTranspose2d, *pair) for pair in pairwise(widths[::-1])]
    start = nn.Linear(CODE, widths[-1] * side**2), nn.Unflatten(1, (widths[-1], side, side))
    return nn.Sequential(*start, *stages, nn.ConvTranspose2d(widths[0], 3, 4, 2, 1))


def _stage(convolution: type, inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(convolution(inputs, outputs, 4, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())


class Augmentation:
    """SimCLR's crop, flip, colour jitter, grey and, from 64 pixels up, blur. It runs on the batch's own device.

    A call of torchvision's transforms draws one set of parameters, so a batch is cut into groups that each get a call.
    """

    def __init__(self, size: int, flip: bool) -> None:
        steps = [
            v2.RandomResizedCrop(size, scale=(0.2, 1), antialias=False),  # it only enlarges
            v2.RandomHorizontalFlip(0.5 * flip),
            v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8),
            v2.RandomGrayscale(0.2),
            v2.RandomApply([v2.GaussianBlur(size // 20 * 2 + 1)], 0.5 * (size >= 64)),
        ]
        self._transform = v2.Compose(steps)

    def __call__(self, pixels: Tensor) -> Tensor:
        return torch.cat([self._transform(group) for group in pixels.chunk(_AUGMENTATION_GROUPS)])
