"""A segmenter's config."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from mmengine.config import Config
from pydantic import Field, PositiveFloat, PositiveInt

from ppal.errors import PpalError
from ppal.learners.engine.configs import builds_model, finish, on_top_of, read_config, type_name
from ppal.sections import Section


class ModelSection(Section):
    """A segmenter's `model`. The defaults in use are those of `configs/quick/segmenter.py`.

    Attributes:
        backbone: any timm model that gives feature maps.
        pretrained: fetch its weights.
        options: arguments for `timm.create_model`.
        width: of the decoder.
        balance: in the loss, a pixel weighs n^−`balance`, where its class has n pixels in the batch. With 0, a short
            training never learns the small classes.
        size: the longer side that images are brought to.
        crop: in training, the crop's height and width.
        scales: in training, the range of factors on `size`.
    """

    type: Literal["TimmSegmenter"]
    backbone: str
    pretrained: bool = True
    options: dict[str, Any] = Field(default_factory=dict)
    width: PositiveInt = 64
    balance: Annotated[float, Field(ge=0, le=1)] = 0.5
    size: PositiveInt
    crop: tuple[PositiveInt, PositiveInt]
    scales: tuple[PositiveFloat, PositiveFloat] = (0.75, 1.5)


def compose(own: Config, options: Mapping[str, Any]) -> Config:
    """`own`, or its settings on top of the quick recipe."""
    if builds_model(own) and type_name(own.model) != "TimmSegmenter":
        raise PpalError(f"the data is for segmentation, but the config builds a {type_name(own.model)}")
    return finish(own if builds_model(own) else on_top_of(read_config("ppal::quick/segmenter.py"), own), options)
