"""What the user chooses about a plan."""

from collections.abc import Callable
from typing import Annotated, Literal, get_args

from pydantic import Field

from seqviz.config.fields import Count, Flag, Section, Size, Word
from seqviz.config.presets import DEFAULT_PRESET, PRESETS
from seqviz.config.validation import validated
from seqviz.packers.cosmos import Schema

DEFAULT_BUDGET: int = PRESETS[DEFAULT_PRESET]["options"]["max_num_tokens"]
MOST_RANKS = 16_384
MOST_LOOKAHEAD = 1_000

Strategy = Literal["padded", "sequential", "cosmos", "bagel", "bfd", "wrapped", "balanced"]
Overflow = Literal["drop", "truncate", "split"]
STRATEGIES: tuple[Strategy, ...] = get_args(Strategy)
OVERFLOWS: tuple[Overflow, ...] = get_args(Overflow)
COUNTING_STRATEGIES = ("padded", "cosmos")  # those that take `max_samples`

Progress = Callable[[str, float], object]
"""Told now and then what is being done, and the share of it that is done."""


def quiet(work: str, share: float) -> None:
    """The progress that tells nobody."""


class Settings(Section):
    budget: Size | None = None
    strategy: Annotated[Strategy, Word] = "bfd"
    ranks: Annotated[Size, Field(le=MOST_RANKS)] | None = None
    overflow: Annotated[Overflow, Word] = "drop"
    max_samples: Size | None = None
    lookahead: Annotated[Size, Field(le=MOST_LOOKAHEAD)] = 10
    shuffle: Flag = False
    seed: Count = 0


def cosmos_spec(preset: str) -> Schema:
    """A preset's model, with its packing options if it is a Cosmos preset and the default preset's if not."""
    spec: Schema = validated(Schema, {"layout": "cosmos", "preset": preset, "samples": [{}]})
    if PRESETS[spec.preset or DEFAULT_PRESET]["layout"] == "cosmos":
        return spec
    return cosmos_spec(DEFAULT_PRESET).model_copy(update={"model": spec.model})
