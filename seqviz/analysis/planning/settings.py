"""What the user chooses about a plan."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from seqviz.core.config.schema import Spec
from seqviz.core.model.presets import PRESETS
from seqviz.core.model.shape import Dimensions, ModelShape
from seqviz.core.registry import Default
from seqviz.core.validation.fields import Count, Flag, Size, StrictModel, Word
from seqviz.core.validation.messages import validated

DEFAULT_BUDGET: int = 74_000
MOST_RANKS = 16_384
MOST_LOOKAHEAD = 1_000

DEFAULT_PRESET = Default("plan.preset")
"""The model that packs are priced with when the user picks none. Without one, `_GENERIC_MODEL` is used."""
_GENERIC_MODEL = Dimensions(num_layers=36, num_heads=32, num_kv_heads=8, head_dim=128, hidden_size=4096, mlp_size=12288)

Strategy = Literal["padded", "sequential", "cosmos", "bagel", "bfd", "wrapped", "balanced"]
Overflow = Literal["drop", "truncate", "split"]
STRATEGIES: tuple[Strategy, ...] = get_args(Strategy)
OVERFLOWS: tuple[Overflow, ...] = get_args(Overflow)
COUNTING_STRATEGIES = ("padded", "cosmos")  # those that take `max_samples`
OWN_OVERFLOW_STRATEGIES = ("cosmos", "bagel", "wrapped")  # those on which `overflow` has no effect


class PlanSettings(StrictModel):
    """The validated options of a plan. `seqviz.plan` documents each of them."""

    budget: Size | None = None
    strategy: Annotated[Strategy, Word] = "bfd"
    ranks: Annotated[Size, Field(le=MOST_RANKS)] | None = None
    overflow: Annotated[Overflow, Word] = "drop"
    max_samples: Size | None = None
    lookahead: Annotated[Size, Field(le=MOST_LOOKAHEAD)] = 10
    shuffle: Flag = False
    seed: Count = 0


def preset_dimensions(preset: str | None) -> Dimensions:
    """Look up the sizes of a preset's model. A preset that states none, such as `bagel`, gets the default one's."""
    name = validated(Spec, {"preset": preset}).preset
    for candidate in (name, DEFAULT_PRESET.value()):
        model = PRESETS.get(candidate or "", {}).get("model", {})
        dimensions = validated(ModelShape, model).dimensions
        if dimensions:
            return dimensions
    return _GENERIC_MODEL


def default_model_name() -> str:
    """Name the model that packs are priced with when the user picks none."""
    return DEFAULT_PRESET.value() or "a generic 8B model"
