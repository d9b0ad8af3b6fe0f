"""The learner for each task. Each imports its own libraries, and only when it is chosen."""

from collections.abc import Mapping
from typing import Any

from mmengine.config import Config

from ppal.datasets import Dataset
from ppal.errors import PpalError
from ppal.learners.protocol import Learner, LearnerSettings
from ppal.learners.ranks import Ranks
from ppal.progress import Progress
lazy from ppal.learners.classification import ClassificationLearner
lazy from ppal.learners.classification import recipes as classifiers
lazy from ppal.learners.detection import DetectionLearner, recipes
lazy from ppal.learners.segmentation import SegmentationLearner
lazy from ppal.learners.segmentation import recipes as segmenters


def compose(task: str, own: Config, detector: str | None, options: Mapping[str, Any]) -> Config:
    """The whole config of a run, from the user's own, a choice of detector, and overrides."""
    if detector and task != "detection":
        raise PpalError(f"the data is for {task}, so --detector does not apply; --model names a timm model")
    if task == "classification":
        return classifiers.compose(own, options)
    if task == "segmentation":
        return segmenters.compose(own, options)
    if "model.frozen" in options or isinstance(options.get("model.backbone"), str):
        raise PpalError("the data is for detection, so --model and --frozen do not apply; use --detector")
    return recipes.compose(own, detector, options)


def create_learner(
    config: Config,
    options: Mapping[str, Any],
    settings: LearnerSettings,
    sample: Dataset,
    ranks: Ranks,
    progress: Progress,
) -> Learner:
    """The learner for `sample`'s task and classes. A detector's config is sized for them in place."""
    if sample.task == "classification":
        return ClassificationLearner(config, settings, sample, ranks, progress)
    if sample.task == "segmentation":
        return SegmentationLearner(config, settings, sample, ranks, progress)
    recipes.fit_classes(config, sample.classes, count_is_stated=any(key.endswith("num_classes") for key in options))
    return DetectionLearner(config, settings, sample, ranks, progress)


def stated_classes(task: str, config: Config) -> tuple[int | None, list[tuple[str, ...]]]:
    """How many classes the config's model has, if it says, and the lists of names that the config suggests."""
    if task != "detection":
        return config.model.get("num_classes"), []
    return recipes.stated_classes(config)


def set_classes(task: str, config: Config, classes: tuple[str, ...]) -> None:
    """Make the config's model one for `classes`, whatever it was for."""
    if task != "detection":
        config.model.pop("num_classes", None)
        return
    recipes.set_classes(config, classes)
