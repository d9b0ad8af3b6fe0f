"""A segmenter's config."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from mmengine.config import Config
from pydantic import Field, PositiveFloat, PositiveInt

from ppal.errors import PpalError
from ppal.learners.engine.configs import builds_model, finish, on_top_of, read_config, type_name
from ppal.sections import Section


class ModelSection(Section):
    """A config's `model`. `docs/segmentation.md` describes each setting."""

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
