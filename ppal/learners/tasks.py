"""The learner for each task. Each imports its own libraries, and only when it is chosen."""

from collections.abc import Mapping
from typing import Any

from mmengine.config import Config

from ppal.datasets import Dataset
from ppal.errors import PpalError
from ppal.learners.protocol import Learner, LearnerSettings
from ppal.learners.ranks import Ranks
from ppal.progress import Progress


def compose(task: str, own: Config, detector: str | None, options: Mapping[str, Any]) -> Config:
    """The whole config of a run, from the user's own, a choice of detector, and overrides."""
    if task == "classification":
        from ppal.learners.classification import recipes as classifiers

        if detector:
            raise PpalError("the data is for classification, so --detector does not apply; --model names a classifier")
        return classifiers.compose(own, options)
    from ppal.learners.detection import recipes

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
        from ppal.learners.classification import ClassificationLearner

        return ClassificationLearner(config, settings, sample, ranks, progress)
    from ppal.learners.detection import DetectionLearner, recipes

    recipes.fit_classes(config, sample.classes, count_is_stated=any(key.endswith("num_classes") for key in options))
    return DetectionLearner(config, settings, sample, ranks, progress)
