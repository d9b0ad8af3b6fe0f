"""Families of models by name. Each built-in one imports its own libraries, and only when it is chosen.

A config names its family under the key `family`. With none, it is the task's own.
"""

from collections.abc import Callable, Mapping
from pkgutil import resolve_name
from typing import Any

lazy from mmengine.config import Config

from ppal.datasets import Dataset
from ppal.errors import PpalError, unknown
from ppal.learners.plugs import Predictor, Trainer, Untrained
from ppal.learners.protocol import LearnerSettings
from ppal.progress import Progress
lazy from ppal.learners.engine.configs import import_custom_modules, locate, with_options
lazy from ppal.learners.ranks import Ranks

_BY_TASK = {"detection": "mmdetection", "classification": "timm-classifier", "segmentation": "timm-segmenter"}
_FAMILIES: dict[str, Any] = {
    "mmdetection": "ppal.learners.detection:DetectionLearner",
    "timm-classifier": "ppal.learners.classification:ClassificationLearner",
    "timm-segmenter": "ppal.learners.segmentation:SegmentationLearner",
}
DETECTORS = ("faster-rcnn", "retinanet", "ssd", "fcos", "atss", "ddod")


def register_model[Family: type[Trainer | Predictor]](name: str) -> Callable[[Family], Family]:
    """A class decorator that makes a `Trainer`, or a `Predictor` that needs none, a choice of `detector`.

    For the command line, name the class's module in the config's `custom_imports`.

    Args:
        name: what to call the family.

    Example:
        >>> import ppal
        >>> @ppal.register_model("blind")
        ... class Blind(ppal.Predictor):
        ...     def __init__(self, classes):
        ...         self.num_classes = len(classes)
        ...     def predict(self, images):
        ...         found = [dict(boxes=[], scores=[], labels=[])] * len(images)
        ...         return ppal.Predictions.from_detections(images.names, found, num_classes=self.num_classes)
    """

    def add(family: Family) -> Family:
        if not (isinstance(family, type) and issubclass(family, Trainer | Predictor)):
            raise PpalError(f"{name}: only a subclass of ppal.Trainer or ppal.Predictor can be registered")
        if name in (*DETECTORS, *_BY_TASK.values()):
            raise PpalError(f"the name {name!r} is taken by one of ppal's own models")
        _FAMILIES[name] = family
        return family

    return add


def families() -> dict[str, type[Trainer | Predictor]]:
    """All of them, which imports them all."""
    return {name: _named(name) for name in _FAMILIES}


def family_of(task: str, config: Config) -> type[Trainer]:
    """For a predictor with no trainer, `Untrained`."""
    name = config.get("family") or _BY_TASK[task]
    if (family := _named(name)).task != task:
        raise PpalError(f"the data is for {task}, and {name} for {family.task}")
    return family if issubclass(family, Trainer) else Untrained


def compose(task: str, own: Config, detector: str | None, options: Mapping[str, Any]) -> Config:
    """The whole config of a run, from the user's own, a choice of model, and overrides."""
    named = detector and detector not in DETECTORS and not (locate(detector).suffix or locate(detector).is_file())
    if named or own.get("family"):
        import_custom_modules(with_options(own, {k: v for k, v in options.items() if k.startswith("custom_imports")}))
    if named:
        if detector not in _FAMILIES:
            raise unknown("detector", str(detector), {*DETECTORS, *_FAMILIES} - set(_BY_TASK.values()))
        own["family"], detector = detector, None
    if detector and task != "detection":
        raise PpalError(f"the data is for {task}, so --detector does not apply; --model names a timm model")
    config = family_of(task, own).compose(own, detector, options)
    config.setdefault("al", {})
    return config


def task_of(own: Config, detector: str | None) -> str | None:
    """The task of a registered family, if one is named."""
    name = detector if detector in _FAMILIES else own.get("family")
    return _named(name).task if name in _FAMILIES else None


def create_trainer(
    config: Config, settings: LearnerSettings, sample: Dataset, ranks: Ranks, progress: Progress
) -> Trainer:
    """For `sample`'s task and classes."""
    arguments = config, settings, sample, ranks, progress
    if (family := family_of(sample.task, config)) is Untrained:
        return Untrained(_named(config.family)(sample.classes), *arguments)
    return family(*arguments)


def _named(name: str) -> Any:
    if name not in _FAMILIES:
        raise PpalError(f"no model is registered as {name!r}; import its module first, or name that in custom_imports")
    family = _FAMILIES[name]
    return resolve_name(family) if isinstance(family, str) else family
