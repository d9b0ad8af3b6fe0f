"""The ops supplied from torchvision, through mmcv's own entry points, against plain formulas."""

import pytest
import torch
from torch.nn.functional import avg_pool2d, conv2d, pad

from ppal import PpalError
from ppal.learners.repairs.detectors import COMPILED_OPS

# isort: split
from mmcv import ops
from mmcv.ops.multi_scale_deform_attn import MultiScaleDeformableAttnFunction
from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss, sigmoid_focal_loss

pytestmark = pytest.mark.skipif(COMPILED_OPS, reason="mmcv has its own ops here")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("offset", [0, 1])
def test_nms(offset):
    corners = torch.rand(200, 2) * 20
    boxes, scores = torch.cat([corners, corners + 2 + torch.rand(200, 2) * 6], 1), torch.rand(200)

    def iou(a, b):
        shared = (torch.minimum(a[2:], b[2:]) - torch.maximum(a[:2], b[:2]) + offset).clamp(min=0).prod()
        return shared / ((a[2:] - a[:2] + offset).prod() + (b[2:] - b[:2] + offset).prod() - shared)

    kept = []
    for row in scores.argsort(descending=True).tolist():
        if all(iou(boxes[row], boxes[other]) <= 0.3 for other in kept):
            kept.append(row)
    assert ops.nms(boxes, scores, 0.3, offset)[1].tolist() == kept


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_roi_align_on_whole_cells_is_average_pooling(dtype):
    maps = torch.randn(2, 3, 8, 12, dtype=dtype, requires_grad=True)
    ours = ops.RoIAlign((2, 3), spatial_scale=0.5)(maps, torch.tensor([[1.0, 4, 0, 16, 8]]))
    expected = avg_pool2d(maps[1:, :, 0:4, 2:8], 2)
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(value.sum(), maps) for value in (ours, expected)))


@pytest.mark.parametrize("modulated", [False, True])
def test_deformable_convolution_at_a_constant_offset_is_a_shifted_convolution(modulated):
    maps = torch.randn(2, 4, 7, 9)
    layer = (ops.ModulatedDeformConv2d if modulated else ops.DeformConv2d)(4, 6, 3, padding=1, groups=2)
    offset = torch.tensor([1, 0.25]).repeat(9)[None, :, None, None].expand(2, 18, 7, 9)  # down, then right
    ours = layer(maps, offset, torch.full((2, 9, 7, 9), 0.5)) if modulated else layer(maps, offset)
    wide = pad(maps, (1, 2, 0, 2))
    expected = conv2d(0.75 * wide[..., :-1] + 0.25 * wide[..., 1:], layer.weight, groups=2) * (0.5 if modulated else 1)
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(value.sum(), layer.weight) for value in (ours, expected)))


def test_the_focal_loss_of_the_cuda_path_equals_that_of_the_cpu_path():
    logits, labels, weights = torch.randn(50, 4, requires_grad=True), torch.randint(5, (50,)), torch.rand(50)
    ours = sigmoid_focal_loss(logits, labels, weights, gamma=1.5, alpha=0.3, avg_factor=7)
    expected = py_sigmoid_focal_loss(logits, torch.eye(5)[labels, :4], weights, gamma=1.5, alpha=0.3, avg_factor=7)
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(value, logits) for value in (ours, expected)))


def test_the_deformable_attention_of_the_cuda_path_reads_the_cells_that_it_points_at():
    value, shapes = torch.randn(1, 6, 1, 4), torch.tensor([[2, 3]])
    locations = torch.tensor([[0.5 / 3, 0.25], [2.5 / 3, 0.75]]).view(1, 1, 1, 1, 2, 2)
    weights = torch.tensor([0.3, 0.7]).view(1, 1, 1, 1, 2)
    ours = MultiScaleDeformableAttnFunction.apply(value, shapes, torch.tensor([0]), locations, weights, 64)
    torch.testing.assert_close(ours[0, 0], 0.3 * value[0, 0, 0] + 0.7 * value[0, 5, 0])


def test_any_other_op_fails_by_name():
    with pytest.raises(PpalError, match="softnms needs compiled mmcv"):
        ops.soft_nms(torch.rand(3, 4), torch.rand(3))
    with pytest.raises(PpalError, match="pool_mode='max' needs compiled mmcv"):
        ops.RoIAlign(2, pool_mode="max")(torch.rand(1, 1, 4, 4), torch.zeros(1, 5))


def test_mmengine_finds_packages_on_this_python():
    from mmengine.config import Config
    from mmengine.hub import get_config
    from mmengine.utils import is_installed
    from mmengine.utils.dl_utils import collect_env, mmcv_full_available

    assert is_installed("mmdet") and not is_installed("no_such_package")
    assert mmcv_full_available() == COMPILED_OPS and collect_env()["PyTorch"] == torch.__version__
    stock = get_config("mmdet::atss/atss_r50_fpn_1x_coco.py")
    assert isinstance(stock, Config) and stock.model.type == "ATSS"
