"""What the user chooses about a plan."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from seqviz.core.config.schema import Spec
from seqviz.core.errors import SeqvizError
from seqviz.core.model.presets import DEFAULT_PRESET, PRESETS
from seqviz.core.model.shape import Dimensions, ModelShape
from seqviz.core.validation.fields import Count, Flag, Size, StrictModel, Word
from seqviz.core.validation.messages import validated

DEFAULT_BUDGET: int = 74_000
MOST_RANKS = 16_384
MOST_LOOKAHEAD = 1_000

Strategy = Literal["padded", "sequential", "cosmos", "bagel", "bfd", "wrapped", "balanced"]
Overflow = Literal["drop", "truncate", "split"]
STRATEGIES: tuple[Strategy, ...] = get_args(Strategy)
OVERFLOWS: tuple[Overflow, ...] = get_args(Overflow)
COUNTING_STRATEGIES = ("padded", "cosmos")  # those that take `max_samples`


class Settings(StrictModel):
    budget: Size | None = None
    strategy: Annotated[Strategy, Word] = "bfd"
    ranks: Annotated[Size, Field(le=MOST_RANKS)] | None = None
    overflow: Annotated[Overflow, Word] = "drop"
    max_samples: Size | None = None
    lookahead: Annotated[Size, Field(le=MOST_LOOKAHEAD)] = 10
    shuffle: Flag = False
    seed: Count = 0


def preset_dimensions(preset: str | None) -> Dimensions:
    """A preset without figures, such as `bagel`, is priced as the default one."""
    name = validated(Spec, {"preset": preset}).preset
    for each in (name, DEFAULT_PRESET):
        if dimensions := validated(ModelShape, PRESETS.get(each, {}).get("model", {})).dimensions:
            return dimensions
    raise SeqvizError("No preset gives a model to price the packs with. Name one.")
