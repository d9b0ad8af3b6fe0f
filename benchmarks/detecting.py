"""What the benchmarks of detectors share: made-up photos and weights, stock prediction, clocks and limits."""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import measuring
import numpy as np
import torch
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from torch.utils.data import DataLoader

import ppal
from ppal import datasets
from ppal.arrays import in_groups
from ppal.datasets import Dataset, Images
from ppal.learners import registry
from ppal.learners.detection import DetectionLearner
from ppal.learners.detection.data import UnlabelledImages
from ppal.learners.engine.configs import parse_options
from ppal.learners.engine.precision import uses_bfloat16
from ppal.learners.protocol import LearnerSettings
from ppal.learners.ranks import Ranks
from ppal.progress import Progress
from tests.detection.weights import STOCK, standardise

# isort: split
from mmcv.ops import DeformConv2d
from mmdet.registry import MODELS

QUICK = "ppal::quick/atss.py"
COCO_SIZES = (640, 480), (640, 427), (640, 480), (480, 640)
warnings.simplefilter("ignore")


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", type=lambda name: "cuda:0" if name == "cuda" else name, default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cfg-options", nargs="*", default=[], help="key=value, for every config")
    return parser


def name_hardware(device: str) -> None:
    gpu = "" if device == "cpu" else f", {torch.cuda.get_device_name(device)} (stock convolutions use TF32)"
    print(f"{measuring.hardware()}{gpu}; ppal in {'bfloat16' if uses_bfloat16('auto', device) else 'float32'}")


def now() -> float:
    """The time, once any GPU has finished its queue."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def timed(job: Callable[[], Any]) -> tuple[Any, float]:
    start = now()
    return job(), now() - start


def photos(folder: Path, count: int, seed: int, sizes: tuple = COCO_SIZES, classes: int = 80) -> Dataset:
    """JPEG files of grainy, blurred colours with seven labelled rectangles each, in `sizes` by turns."""
    rng, boxes = np.random.default_rng(seed), []
    grain = rng.integers(0, 30, (np.max(sizes), np.max(sizes), 3), np.uint8)
    for number in range(count):
        width, height = size = sizes[number % len(sizes)]
        pixels = cv2.resize(rng.integers(0, 226, (12, 12, 3), np.uint8), size)
        corners = rng.uniform(0, 0.6, (7, 2)) * size
        boxes.append(np.hstack([corners, corners + rng.uniform(0.05, 0.4, (7, 2)) * size]))
        for x1, y1, x2, y2 in boxes[-1].astype(int).tolist():
            pixels[y1:y2, x1:x2] = 225 - pixels[y1, x1]
        cv2.imwrite(str(folder / f"{number:06d}.jpg"), pixels + grain[:height, :width])
    corners, names = np.vstack(boxes), tuple(f"class {label}" for label in range(classes))
    labels, areas = rng.integers(classes, size=len(corners)), (corners[:, 2:] - corners[:, :2]).prod(1)
    return Dataset(datasets.scan(folder).images, names, np.full(count, 7), labels, corners, areas < 0, areas)


def config_for(name: str, args: argparse.Namespace) -> Config:
    """A stock detector by its name, or any config's file."""
    file = f"mmdet::{STOCK[name]}" if name in STOCK else name
    return registry.compose("detection", Config(), file, parse_options(args.cfg_options))


def learner_for(config: Config, data: Dataset, device: str, **settings: Any) -> DetectionLearner:
    """This also sizes `config` for the data's classes."""
    sample = data.take(np.arange(1))
    return registry.create_trainer(config, LearnerSettings(**settings), sample, Ranks(device=device), Progress())


def stock_batches(config: Config, images: Images, size: int = 1, workers: int = 0) -> Iterator[Any]:
    items = [[(0, row) for row in rows.tolist()] for rows in in_groups(np.arange(len(images)), size)]
    inputs = UnlabelledImages(config.val_dataloader, [images])
    return iter(DataLoader(inputs, batch_sampler=items, collate_fn=pseudo_collate, num_workers=workers))


@torch.no_grad()
def stock_predict(model: Any, batches: Iterator[Any]) -> list[Any]:
    return [sample.pred_instances.cpu() for batch in batches for sample in model.test_step(batch)]


def as_table(found: list[Any], images: Images, classes: int, *more: str) -> ppal.Predictions:
    def column(name: str) -> torch.Tensor:
        return torch.cat([boxes[name] for boxes in found])

    columns = {"boxes": column("bboxes")} | {name: column(name) for name in more}
    counts = [len(boxes) for boxes in found]
    return ppal.Predictions(images.names, counts, column("labels"), column("scores"), **columns, num_classes=classes)


@torch.no_grad()
def made_up_detector(config: Config, images: Images, seed: int, candidates: int = 2000) -> Any:
    """The stock model on the CPU, with random weights that put about `candidates` scores above its threshold."""
    torch.manual_seed(seed)
    model, batch = MODELS.build(deepcopy(config.model)), next(stock_batches(config, images))
    head = getattr(model, "roi_head", model).bbox_head
    outputs: list[Any] = []
    listener = head.register_forward_hook(lambda _, __, output: outputs.append(output[0]))
    standardise(model, batch)
    listener.remove()
    softmax = not getattr(head, "use_sigmoid_cls", False)
    width = head.num_classes + softmax
    maps = outputs[0] if isinstance(outputs[0], list | tuple) else [outputs[0]]
    logits = torch.cat([level.movedim(1, -1).reshape(-1, width) for level in maps])
    threshold = model.test_cfg.get("rcnn", model.test_cfg).score_thr
    if softmax:  # the background's logit at which each score would meet the threshold, as a rise
        room = (logits[:, :-1].exp() / threshold - logits[:, :-1].exp().sum(1, True)).clamp(min=1e-9).log()
        room = room - logits[:, -1:]
    else:
        room = logits - torch.tensor(threshold).logit()
    shift = room.flatten().topk(min(candidates, len(logits) // 2)).values[-1]
    for name, bias in head.named_parameters():
        if "cls" in name and name.endswith("bias") and len(bias) % width == 0:
            bias.view(-1, width)[:, -1 if softmax else slice(None)] += shift if softmax else -shift
    return model


def load(learner: DetectionLearner, model: Any, folder: Path) -> None:
    torch.save(model.state_dict(), folder / "weights.pth")
    learner.load(folder / "weights.pth")


def operations(model: Any, job: Callable[[], object]) -> float:
    """The floating-point operations of the convolutions and linear layers in `job`, with those of their gradients."""
    counts = []

    def count(layer: Any, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
        passes = 1 + output.requires_grad * (layer.weight.requires_grad + inputs[0].requires_grad)
        counts.append(2 * passes * output.numel() * layer.weight[0].numel())

    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear | DeformConv2d):
                hooks.callback(layer.register_forward_hook(count).remove)
        job()
    return sum(counts)


@cache
def product_rate(device: str) -> float:
    """Operations a second of a large matrix product, in the precision that ppal uses here."""
    size, dtype = 2048 if device == "cpu" else 8192, torch.bfloat16 if uses_bfloat16("auto", device) else torch.float32
    matrix = torch.randn(size, size, dtype=dtype, device=device)
    return 2 * size**3 / min(timed(lambda: torch.nn.functional.linear(matrix, matrix))[1] for _ in range(5))


def profile(job: Callable[[], object], device: str) -> str:
    """The operators that take most of `job`'s time on the device."""
    with torch.profiler.profile() as profiler:
        seconds = timed(job)[1]
    events = [event for event in profiler.key_averages() if event.device_type == torch.autograd.DeviceType.CPU]
    own = "self_cpu_time_total" if device == "cpu" else "self_device_time_total"
    shares = sorted(((getattr(event, own) / 1e6 / seconds, event.key) for event in events), reverse=True)
    largest = ", ".join(f"{name.removeprefix('aten::')} {share:.0%}" for share, name in shares[:5])
    return f"{largest}; outside all operators {1 - sum(share for share, _ in shares):.0%}"
