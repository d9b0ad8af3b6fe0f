"""RoI align and deformable convolution for channels-last maps on a CPU.

torchvision interpolates one channel at a time. Here a map is a table with a row for each cell, and a bilinear sample is
a weighted sum of rows, which `embedding_bag` vectorises.
"""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, linear

Pair = tuple[int, int]


def suits(maps: Tensor) -> bool:
    return maps.is_cpu and maps.stride(1) == 1 and not maps.is_contiguous()


def _neighbours(positions: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The two cells around each position on one axis, and their weights. A cell outside the map has none."""
    cells = positions.detach().floor()[..., None] + torch.tensor([0, 1])
    fraction = positions - cells[..., 0]
    weights = torch.stack([1 - fraction, fraction], -1) * ((cells >= 0) & (cells < size))
    return cells.nan_to_num().clamp(0, size - 1).long(), weights


def _blend(maps: Tensor, images: Tensor, down: tuple[Tensor, Tensor], across: tuple[Tensor, Tensor]) -> Tensor:
    """(samples, D): sums over all pairs of a row in `down` and a column in `across`, each given on the last axis."""
    _, width, rows, columns = maps.shape
    cells = ((images * rows + down[0]) * columns)[..., None] + across[0][..., None, :]
    weights = down[1][..., None] * across[1][..., None, :]
    size, table = cells.shape[-2] * cells.shape[-1], maps.permute(0, 2, 3, 1).reshape(-1, width)
    return embedding_bag(
        cells.reshape(-1, size), table, per_sample_weights=weights.reshape(-1, size).to(table.dtype), mode="sum"
    )


def roi_align(maps: Tensor, rois: Tensor, bins: Pair, scale: float, sampling_ratio: int, aligned: bool) -> Tensor:
    corners = rois[:, [2, 1, 4, 3]].detach() * scale - 0.5 * aligned  # y before x
    extents = corners[:, 2:] - corners[:, :2]
    steps = (extents if aligned else extents.clamp(min=1)) / torch.tensor(bins)
    grids = (steps.ceil() if sampling_ratio <= 0 else torch.full_like(steps, sampling_ratio)).long().clamp(min=0)
    parts, order = [], []
    for grid in grids.unique(dim=0):  # RoIs with equally many samples in a bin go together
        here = (grids == grid).all(1).nonzero()[:, 0]
        axes = []
        for axis, count in enumerate(grid.tolist()):
            size, samples = maps.shape[2 + axis], max(count, 1)
            offsets = torch.arange(bins[axis])[:, None] + (torch.arange(samples) + 0.5) / samples
            positions = corners[here, axis, None, None] + steps[here, axis, None, None] * offsets
            cells, weights = _neighbours(positions.clamp(0, size - 1), size)
            weights = weights * ((positions >= -1) & (positions <= size) & (count > 0))[..., None] / samples
            axes.append((cells.flatten(2).unsqueeze(2 - axis), weights.flatten(2).unsqueeze(2 - axis)))
        parts.append(_blend(maps, rois[here, 0, None, None, None].long(), *axes).view(len(here), *bins, -1))
        order.append(here)
    return torch.cat(parts)[torch.cat(order).argsort()].permute(0, 3, 1, 2)


def deform_conv2d(
    maps: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    mask: Tensor | None,
) -> Tensor:
    """For one group of channels and one of offsets. The product follows any autocast around it."""
    batch, _, rows, columns = offset.shape
    shifts = offset.float().permute(0, 2, 3, 1).reshape(batch, rows, columns, *weight.shape[2:], 2)
    axes = []
    for axis, (outputs, taps) in enumerate(zip((rows, columns), weight.shape[2:], strict=True)):
        plain = torch.arange(outputs)[:, None] * stride[axis] - padding[axis] + torch.arange(taps) * dilation[axis]
        plain = plain[None, :, None, :] if axis else plain[:, None, :, None]
        axes.append(_neighbours(plain + shifts[..., axis], maps.shape[2 + axis]))
    if mask is not None:
        axes[0] = axes[0][0], axes[0][1] * mask.permute(0, 2, 3, 1).reshape(*shifts.shape[:-1], 1)
    maps = maps.float() if torch.is_grad_enabled() else maps  # a cell's gradient is a long sum
    patches = _blend(maps, torch.arange(batch).view(-1, 1, 1, 1, 1, 1), *axes).view(batch, rows, columns, -1)
    return linear(patches, weight.permute(0, 2, 3, 1).flatten(1), bias).permute(0, 3, 1, 2)
