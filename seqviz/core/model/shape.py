"""A model's sizes, such as its layers and heads. A size that nobody stated is None, and is never guessed."""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from seqviz.core import limits
from seqviz.core.layout.rotary import Rotary
from seqviz.core.validation.fields import Count, Flag, Rate, Real, Size, StrictModel

LayerCount = Annotated[Size, Field(le=limits.LAYERS)]
HeadCount = Annotated[Size, Field(le=1024)]
HeadDim = Annotated[Size, Field(ge=2, le=1024, multiple_of=2)]
Theta = Annotated[Real, Field(ge=1)]

COST_FIGURES = ("num_layers", "num_heads", "hidden_size", "mlp_size")


class Dimensions(NamedTuple):
    """All that a forward pass's cost depends on."""

    num_layers: int
    num_heads: int
    num_kv_heads: int
    head_dim: int
    hidden_size: int
    mlp_size: int


class ModelShape(StrictModel):
    num_layers: LayerCount | None = None
    num_heads: HeadCount | None = None
    num_kv_heads: HeadCount | None = None
    head_dim: HeadDim | None = None
    hidden_size: Size | None = None
    mlp_size: Size | None = None
    rope_theta: Theta | None = None
    mrope_section: tuple[Count, Count, Count] | None = None
    mrope_interleaved: Flag | None = None
    spatial_compression: Size | None = None
    latent_channels: Size | None = None
    sound_fps: Rate | None = None
    sound_channels: Size | None = None

    @classmethod
    def filled(cls, data: Mapping[str, Any]) -> dict[str, Any]:
        """Also read an empty string for a size as unknown."""
        blank = {key: None for key, value in data.items() if key in ModelShape.model_fields and value == ""}
        return super().filled({**data, **blank})

    @property
    def head_size(self) -> int | None:
        """`head_dim`, or else `hidden_size // num_heads`, as in transformers."""
        return self.head_dim or (self.hidden_size // self.num_heads if self.hidden_size and self.num_heads else None)

    @property
    def dimensions(self) -> Dimensions | None:
        """The sizes that the cost of a forward pass depends on, or None if any is unknown."""
        layers, heads, size = self.num_layers, self.num_heads, self.head_size
        if not (layers and heads and size and self.hidden_size and self.mlp_size):
            return None
        return Dimensions(layers, heads, self.num_kv_heads or heads, size, self.hidden_size, self.mlp_size)

    def rotary(self, position_rows: int) -> Rotary | None:
        """Return the rotary settings for 1 or 3 rows of position ids, or None if too little is known."""
        size = self.head_size
        if position_rows not in (1, 3):
            return None
        if not size or size % 2 or not self.rope_theta or (position_rows == 3 and not self.mrope_section):
            return None
        return Rotary(size, self.rope_theta, self.mrope_section or (size // 2, 0, 0), bool(self.mrope_interleaved))
