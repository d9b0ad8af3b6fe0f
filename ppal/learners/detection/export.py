"""A trained detector as a config and a checkpoint that stock MMDetection loads, with nothing of ppal's in them."""

import re
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config

from ppal.files import atomic, write_bytes
from ppal.learners.engine.checkpoints import read_checkpoint
from ppal.learners.engine.configs import config_text, custom_imports, nodes, type_name
from ppal.learners.protocol import MODEL_FILE
from ppal.progress import Progress

_OWN_HOOKS = ("ClassDifficultyHook", "BoxColumnsHook")


def export_detector(config: Config, model: Path, classes: tuple[str, ...], out: Path, progress: Progress) -> None:
    """Write `config.py` and `model.pth` to `out`. The config's data is the COCO set in `out`, by relative paths."""
    config = deepcopy(config)
    weights = {
        key: value for key, value in read_checkpoint(model)["state_dict"].items() if not key.startswith("addons.")
    }
    if stock := _stock_resnet(config.model.backbone):
        config.model.backbone = stock
        weights = {re.sub(r"^backbone\.net\.", "backbone.", key): value for key, value in weights.items()}
    modules = [name for name in custom_imports(config)["imports"] if name.partition(".")[0] != "ppal"]
    if type_name(config.model.backbone) == "TimmBackbone":
        modules.append("ppal.learners.detection")
        progress.note(f"MMDetection has no {config.model.backbone.model_name}, so the config imports that from ppal.")
    for key in ("al", "recipe", "custom_imports", "load_from", "backbone", "dense_model", "normalisation", "size"):
        config.pop(key, None)
    if modules:
        config.custom_imports = {"imports": modules}
    config.custom_hooks = [hook for hook in config.get("custom_hooks") or [] if type_name(hook) not in _OWN_HOOKS]
    _point_at_export(config, classes, "val" if (out / "val").is_dir() else "train")
    write_bytes(out / "config.py", config_text(config).encode())
    plain = {key: value.contiguous() for key, value in weights.items()}
    with atomic(out / MODEL_FILE) as scratch:  # only tensors and plain values, which `torch.load` takes by default
        torch.save({"meta": {"dataset_meta": {"classes": classes}}, "state_dict": plain}, scratch)


def _stock_resnet(backbone: dict[str, Any]) -> dict[str, Any] | None:
    """timm's plain ResNets are MMDetection's, weight for weight. timm counts the stem as a feature map."""
    depth = re.fullmatch(r"resnet(18|34|50|101|152)(\..*)?", str(backbone.get("model_name")))
    maps = backbone.get("out_indices", (1, 2, 3, 4))
    if type_name(backbone) != "TimmBackbone" or not depth or min(maps) < 1:
        return None
    kept: dict[str, Any] = {key: backbone[key] for key in ("frozen_stages", "norm_eval") if key in backbone}
    return {"type": "ResNet", "depth": int(depth[1]), "out_indices": tuple(index - 1 for index in maps), **kept}


def _point_at_export(config: Config, classes: tuple[str, ...], evaluated: str) -> None:
    for loader, split in (("train_dataloader", "train"), ("val_dataloader", evaluated)):
        for node in [node for node in nodes(config.get(loader)) if "ann_file" in node]:
            pipeline = node.get("pipeline", [])
            node.clear()
            node.update(type="CocoDataset", ann_file=f"annotations/instances_{split}.json", pipeline=pipeline)
            node.update(data_prefix={"img": f"{split}/"}, metainfo={"classes": classes}, test_mode=loader[0] == "v")
    config.val_evaluator = {"type": "CocoMetric", "ann_file": f"annotations/instances_{evaluated}.json"}
    config.test_dataloader, config.test_evaluator = deepcopy(config.val_dataloader), deepcopy(config.val_evaluator)
