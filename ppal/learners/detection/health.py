"""Whether this installation can train and predict."""

from collections.abc import Iterator
from importlib import import_module

import torch
from mmdet.registry import MODELS
from mmdet.testing import demo_mm_inputs
from mmdet.utils import register_all_modules

from ppal.errors import PpalError
from ppal.learners import ranks
from ppal.learners.detection.recipes import DETECTORS, read_detector
from ppal.learners.engine.precision import uses_bfloat16
from ppal.learners.repairs.detectors import COMPILED_OPS


def check_installation() -> Iterator[tuple[str, str]]:
    """Yield (subject, finding) as each check passes, and raise at the first that fails. Nothing is downloaded."""
    for package in ("torch", "torchvision", "mmdet", "mmengine", "mmcv", "timm", "cv2"):
        yield package, import_module(package).__version__
    yield "ops", "compiled mmcv" if COMPILED_OPS else "from torchvision (nothing compiled)"
    with ranks.join() as team:
        device = team.device
    gpus = ", ".join(torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count()))
    yield "device", gpus or f"CPU, {torch.get_num_threads()} threads"
    yield "precision", "bfloat16" if uses_bfloat16("auto", device) else "float32"
    register_all_modules()
    for name in DETECTORS:
        model = MODELS.build(read_detector(name).model).to(device)
        batch = model.data_preprocessor(demo_mm_inputs(2, (3, 128, 160)), training=True)
        loss, _ = model.parse_losses(model(**batch, mode="loss"))
        loss.backward()
        if not loss.isfinite():
            raise PpalError(f"{name} gives a loss that is not finite on {device}")
        with torch.no_grad():
            model.eval()(**batch, mode="predict")
        yield name, "trains and predicts"
