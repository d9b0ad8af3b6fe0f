"""Where a detector's weights depend on its classes."""

from copy import deepcopy

from mmdet.registry import MODELS
from mmengine.config import Config
from torch import nn

from ppal.learners.detection.recipes import set_classes
from ppal.learners.engine.keeping import ClassRows


def class_rows(config: Config, model: nn.Module, classes: tuple[str, ...]) -> dict[str, ClassRows]:
    """The layers of `model` that grow when the config is given one more class, and how their rows are laid out."""
    wider = deepcopy(config)
    set_classes(wider, (*classes, "another"))
    own, layers = model.state_dict(), {}
    for key, grown in MODELS.build(wider.model).state_dict().items():
        if key not in own or grown.shape[:1] == own[key].shape[:1]:
            continue
        per_class = len(grown) - len(own[key])
        others = len(own[key]) // per_class - len(classes)
        if "fc_reg" in key:
            layers[key] = ClassRows(width=per_class)
        elif others > 1:
            layers[key] = ClassRows(groups=per_class, before=others)
        else:
            layers[key] = ClassRows(groups=per_class, after=others)
    return layers
