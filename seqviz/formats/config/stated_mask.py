"""A config's `attention` block, which describes the mask under the names that a model's config.json uses."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from seqviz.core import limits
from seqviz.core.config.schema import AttentionSection
from seqviz.core.model.shape import LayerCount
from seqviz.core.validation.fields import Count, Flag, Size, Word

LayerType = Literal["full_attention", "sliding_attention", "chunked_attention"]
FULL: LayerType = "full_attention"
SLIDING: LayerType = "sliding_attention"
CHUNKED: LayerType = "chunked_attention"


class StatedMask(AttentionSection):
    sliding_window: Size | None = None  # how many keys a query sees, itself included
    use_sliding_window: Flag = True
    attention_chunk_size: Size | None = None
    num_sink_tokens: Count = 0  # the first keys, which stay visible outside the window
    prefix_lm: Flag = False
    layer_types: Annotated[tuple[Annotated[LayerType, Word], ...], Field(max_length=limits.LAYERS)] = ()
    sliding_window_pattern: LayerCount | None = None  # with n, every nth layer has full attention
    max_window_layers: Annotated[Count, Field(le=limits.LAYERS)] | None = None  # with n, the first n are full

    @model_validator(mode="after")
    def _require_consistent(self) -> Self:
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
        """The sliding window, unless `use_sliding_window` turns it off."""
        return self.sliding_window if self.use_sliding_window else None

    @property
    def changes_the_mask(self) -> bool:
        return bool(self.window or self.attention_chunk_size or self.prefix_lm or self.layer_types)

    def types(self, num_layers: int | None) -> tuple[LayerType, ...]:
        """Give each layer's type. A pattern that is shorter than the model repeats."""
        pattern: tuple[LayerType, ...]
        if self.layer_types:
            # `use_sliding_window: false` turns the sliding layers into full ones.
            pattern = tuple(FULL if name == SLIDING and not self.window else name for name in self.layer_types)
        elif self.window and self.sliding_window_pattern:
            pattern = (SLIDING,) * (self.sliding_window_pattern - 1) + (FULL,)
        elif self.window and self.max_window_layers:
            pattern = (FULL,) * self.max_window_layers + (SLIDING,) * (num_layers or 1)
        elif self.window:
            pattern = (SLIDING,)
        elif self.attention_chunk_size:
            pattern = (CHUNKED,)
        else:
            pattern = (FULL,)
        layer_count = min(num_layers or len(pattern), limits.LAYERS)
        return tuple(pattern[layer % len(pattern)] for layer in range(layer_count))
