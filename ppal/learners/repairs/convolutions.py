"""On a CPU in bfloat16, torch 2.16 puts stray memory into a convolution's weight gradient, which may be NaN.

It happens where a padded convolution meets a map that is narrower than its stride, as the last levels of a thin or tiny
image are. The same convolution is right if the map is padded first.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad

_stock = nn.Conv2d._conv_forward


def _conv_forward(self: nn.Conv2d, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if input.shape[-1] < self.stride[1] and input.is_cpu and self.padding_mode == "zeros":
        in_bfloat16 = input.dtype == torch.bfloat16 or torch.is_autocast_enabled("cpu")
        if in_bfloat16 and not isinstance(self.padding, str):
            rows, columns = self.padding
            padded = pad(input, (columns, columns))
            return conv2d(padded, weight, bias, self.stride, (rows, 0), self.dilation, self.groups)
    return _stock(self, input, weight, bias)


nn.Conv2d._conv_forward = _conv_forward  # type: ignore[method-assign]
