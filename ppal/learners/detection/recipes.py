"""From a config, a detector and options to the one config that a run uses."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from mmdet.registry import DATASETS
from mmengine.config import Config

from ppal.errors import PpalError, some, unknown
from ppal.learners.engine.configs import (
    builds_model,
    custom_imports,
    finish,
    locate,
    nodes,
    on_top_of,
    read_config,
    type_name,
)
from ppal.learners.registry import DETECTORS

DEFAULT_DETECTOR = "atss"


def compose(own: Config, detector: str | None, options: Mapping[str, Any]) -> Config:
    """Combine the user's config, a choice of detector, and overrides; `docs/detectors.md` has the rules."""
    if builds_model(own) and type_name(own.model) in ("TimmClassifier", "TimmSegmenter"):
        raise PpalError(f"the data is for detection, but the config builds a {type_name(own.model)[4:].lower()}")
    if not builds_model(own):
        own = on_top_of(read_detector(detector or DEFAULT_DETECTOR), own)
    elif detector:
        own = _swap_detector(own, detector)
    config = finish(own, options)
    for key in [key for key in config if key.endswith("protocol")]:  # already laid over the stock settings
        config.pop(key)
    config.setdefault("default_scope", "mmdet")
    _drop_masks(config)
    return config


def read_detector(detector: str, family: str = "quick") -> Config:
    if detector not in DETECTORS and not (locate(detector).suffix or locate(detector).is_file()):
        raise unknown("detector", detector, DETECTORS)
    return read_config(f"ppal::{family}/{detector}.py" if detector in DETECTORS else detector)


def _swap_detector(own: Config, detector: str) -> Config:
    """`own` with another model. Within a shipped family, what `own` has not changed follows the new detector too."""
    family, _, origin = own.get("recipe", "coco/").partition("/")
    other = read_detector(detector, family)
    follows = {"model"}
    if origin and detector in DETECTORS:
        shipped = read_detector(origin, family)
        follows |= {key for key in {*shipped, *other} - {"al"} if own.get(key) == shipped.get(key)}
    kept = {key: value for key, value in own.items() if key not in follows}
    taken = {key: value for key, value in other.items() if key in follows}
    return Config(kept | taken | {"custom_imports": custom_imports(own, other)})


def _drop_masks(config: Config) -> None:
    """Labels are boxes, so a Mask R-CNN trains as its box branch."""
    if config.model.keys() & {"mask_head", "panoptic_head", "semantic_head"}:
        raise PpalError(f"{type_name(config.model)} trains on masks, and the labels are boxes")
    roi_head = config.model.get("roi_head") or {}
    for key in ("mask_head", "mask_roi_extractor"):
        roi_head.pop(key, None)
    for node in nodes(config.train_dataloader):
        node.update({key: False for key in ("with_mask", "with_seg") if node.get(key)})


def is_published_protocol(config: Config) -> bool:
    """Whether the config is one of `configs/coco` or `configs/voc`, or descends from one."""
    return str(config.get("recipe")).startswith(("coco/", "voc/"))


def without_flips(config: Config) -> Config:
    """A copy that mirrors no image, in any pipeline: hooks may hold pipelines of their own."""
    config = deepcopy(config)
    for node in nodes(list(config.values())):
        if type_name(node) == "RandomFlip":
            node.update(prob=0.0, direction="horizontal")
        elif type_name(node) in ("MixUp", "CachedMixUp"):
            node["flip_ratio"] = 1.0  # it flips when a uniform draw exceeds this
    return config


def fit_classes(config: Config, classes: tuple[str, ...]) -> None:
    """Size the model's heads for `classes`.

    A config that names no classes and keeps the count of its stock data set (80 for COCO) has only a default, which is
    replaced. Names or a count that the user chose must agree with the data.
    """
    for named in _named_classes(config):
        if set(named) != set(classes):
            extra, lacking = (some(sorted({*a} - {*b})) or "none" for a, b in ((named, classes), (classes, named)))
            sides = f"only in the config: {extra}; only in the data: {lacking}"
            raise PpalError(f"the config's classes disagree with the data: {sides}")
    allowed = {len(classes), *map(len, _stock_classes(config))}
    for head in _heads(config):
        if head["num_classes"] not in allowed:
            found = f"{len(classes)} classes: {some(classes)}"
            raise PpalError(f"the config has num_classes={head['num_classes']}, but the data has {found}")
        head["num_classes"] = len(classes)


def stated_classes(config: Config) -> tuple[int | None, list[tuple[str, ...]]]:
    """The heads' number of classes; and the names that the config gives, then those of its stock data sets."""
    return next((head["num_classes"] for head in _heads(config)), None), _named_classes(config) + _stock_classes(config)


def set_classes(config: Config, classes: tuple[str, ...]) -> None:
    """Size the heads for `classes`, and forget any other names."""
    for head in _heads(config):
        head["num_classes"] = len(classes)
    config.pop("metainfo", None)
    for node in list(nodes([config.get(f"{split}_dataloader") for split in ("train", "val", "test")])):
        node.pop("metainfo", None)


def _heads(config: Config) -> list[dict[str, Any]]:
    parts = {key: value for key, value in config.model.items() if key not in ("rpn_head", "backbone")}
    return [node for node in nodes(parts) if "num_classes" in node]


def _data_nodes(config: Config) -> list[dict[str, Any]]:
    return list(
        nodes([config.get("train_dataloader"), config.get("val_dataloader"), {"metainfo": config.get("metainfo")}])
    )


def _named_classes(config: Config) -> list[tuple[str, ...]]:
    found = filter(None, ((node.get("metainfo") or {}).get("classes") for node in _data_nodes(config)))
    return [(named,) if isinstance(named, str) else tuple(map(str, named)) for named in found]


def _stock_classes(config: Config) -> list[tuple[str, ...]]:
    kinds = (DATASETS.get(type_name(node)) for node in _data_nodes(config) if "ann_file" in node)
    return [tuple(getattr(kind, "METAINFO", {}).get("classes") or ()) for kind in kinds]
