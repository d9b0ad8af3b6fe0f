"""A classifier's config."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from mmengine.config import Config
from pydantic import Field, NonNegativeInt, PositiveInt

from ppal.errors import PpalError
from ppal.learners.engine.configs import builds_model, finish, on_top_of, read_config, type_name
from ppal.sections import Section


class ModelSection(Section):
    """A classifier's `model`. The defaults in use are those of `configs/quick/classifier.py` and `frozen.py`.

    Attributes:
        backbone: any timm model.
        pretrained: fetch its weights. For a local file, set `options=dict(pretrained_cfg_overlay=dict(file=...))`.
        frozen: embed each image once, and train only the head, without augmentation.
        small_stem: a ResNet's first layer as 3×3 with no pooling, for 32-pixel images.
        options: arguments for `timm.create_model`.
        hidden: the width of a hidden layer in the head; 0 for none.
        dropout: before the last layer. `dbal` and `bald` refuse a model with none.
        dropout_passes: how many passes those two average over.
        size: the side of the input.
        flexible_size: the side when `size` is unset and the model takes any. A model built for one size keeps it.
        crop: in training: `resized`, `padded` (CIFAR's shifts) or `none`.
        mean: for normalisation. By default the model's.
        std: likewise.
    """

    type: Literal["TimmClassifier"]
    backbone: str
    pretrained: bool = True
    frozen: bool = False
    small_stem: bool = False
    options: dict[str, Any] = Field(default_factory=dict)
    hidden: NonNegativeInt = 0
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0
    dropout_passes: PositiveInt = 25
    size: PositiveInt | None = None
    flexible_size: PositiveInt | None = None
    crop: Literal["resized", "padded", "none"] = "resized"
    mean: tuple[float, float, float] | None = None
    std: tuple[float, float, float] | None = None
    num_classes: PositiveInt | None = None


def compose(own: Config, options: Mapping[str, Any]) -> Config:
    """`own`, or its settings on top of a quick recipe: the one for cached embeddings if the model is to be frozen."""
    if builds_model(own) and type_name(own.model) != "TimmClassifier":
        raise PpalError(f"the data is for classification, but the config builds a {type_name(own.model)}")
    if not builds_model(own):
        frozen = options.get("model.frozen", own.get("model", {}).get("frozen"))
        own = on_top_of(read_config(f"ppal::quick/{'frozen' if frozen else 'classifier'}.py"), own)
    return finish(own, options)
