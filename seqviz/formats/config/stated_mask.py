"""The mask that a config says it means, under the names that a model's config.json uses."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from seqviz.core import limits
from seqviz.core.model.shape import LayerCount
from seqviz.core.validation.fields import Count, Flag, Size, StrictModel, Word

LayerType = Literal["full_attention", "sliding_attention", "chunked_attention"]
FULL: LayerType = "full_attention"
SLIDING: LayerType = "sliding_attention"
CHUNKED: LayerType = "chunked_attention"


class StatedMask(StrictModel):
    sliding_window: Size | None = None  # keys in view, the query's own included
    use_sliding_window: Flag = True
    attention_chunk_size: Size | None = None
    num_sink_tokens: Count = 0
    prefix_lm: Flag = False
    layer_types: Annotated[tuple[Annotated[LayerType, Word], ...], Field(max_length=limits.LAYERS)] = ()
    sliding_window_pattern: LayerCount | None = None  # every so many layers, one is full
    max_window_layers: Annotated[Count, Field(le=limits.LAYERS)] | None = None  # so many first layers are full

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if SLIDING in self.layer_types and not self.sliding_window:
            raise ValueError("layer_types has sliding_attention, but there is no window. Give `sliding_window`.")
        if CHUNKED in self.layer_types and not self.attention_chunk_size:
            raise ValueError("layer_types has chunked_attention, but there is no size. Give `attention_chunk_size`.")
        if self.window and self.attention_chunk_size and not self.layer_types:
            raise ValueError("there is a window and there are chunks. Say which layer has which, in `layer_types`.")
        if self.num_sink_tokens and not self.sliding_window:
            raise ValueError("sinks are the keys that a sliding window keeps. Give `sliding_window` too.")
        return self

    @property
    def window(self) -> int | None:
        return self.sliding_window if self.use_sliding_window else None

    @property
    def changes_the_mask(self) -> bool:
        return bool(self.window or self.attention_chunk_size or self.prefix_lm or self.layer_types)

    def types(self, num_layers: int | None) -> tuple[LayerType, ...]:
        """One for each layer. A list that is shorter than the model repeats."""
        narrow = SLIDING if self.window else CHUNKED if self.attention_chunk_size else FULL
        if self.layer_types:
            pattern = tuple(FULL if name == SLIDING and not self.window else name for name in self.layer_types)
        elif narrow == SLIDING and self.sliding_window_pattern:
            pattern = (SLIDING,) * (self.sliding_window_pattern - 1) + (FULL,)
        elif narrow == SLIDING and self.max_window_layers:
            pattern = (FULL,) * self.max_window_layers + (SLIDING,) * (num_layers or 1)
        else:
            pattern = (narrow,)
        return tuple(pattern[number % len(pattern)] for number in range(min(num_layers or len(pattern), limits.LAYERS)))
