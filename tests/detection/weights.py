"""Stock detectors that detect something without training. The benchmarks use these too."""

from contextlib import ExitStack
from copy import deepcopy
from functools import partial

import torch

STOCK = {
    "faster-rcnn": "faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py",
    "retinanet": "retinanet/retinanet_r50_fpn_1x_coco.py",
    "ssd": "ssd/ssd300_coco.py",
    "fcos": "fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py",
    "atss": "atss/atss_r50_fpn_1x_coco.py",
    "ddod": "ddod/ddod_r50_fpn_1x_coco.py",
}


@torch.no_grad()
def standardise(model, batch):
    """Scale random weights, layer by layer, so that the model detects many different boxes in `batch`."""
    done = set()

    def rescale(name, layer, _, output):
        if name not in done:
            done.add(name)
            factor = (0.1 if "reg" in name.rpartition(".")[2] or "reg_convs" in name else 1) / output.std()
            for parameter in layer.parameters():
                parameter *= factor
            return output * factor

    with ExitStack() as hooks:
        for name, layer in model.named_modules():
            if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear) and "offset" not in name:
                hooks.callback(layer.register_forward_hook(partial(rescale, name)).remove)
        model.eval().test_step(deepcopy(batch))
    if type(model).__name__ == "FCOS":
        model.bbox_head.conv_reg.bias += 2
