"""What each of transformers' architectures does with a packed batch, as scripts/measure_architectures.py saw it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from seqviz.core.batch import ModelConfig
from seqviz.core.batch.layers import LayerKind

TABLE = Path(__file__).with_name("architectures.json")
KERNELS = ("eager", "sdpa", "flash")


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """The defaults are those of a standard decoder, which is what an unknown one is assumed to be."""

    kernels: tuple[str, ...] = KERNELS  # those that it ran under
    causal: bool = True
    causal_as_decoder: bool = True  # with `is_decoder`
    reads_positions: tuple[str, ...] = KERNELS  # the kernels under which restarting positions separate documents
    despite_cache: tuple[str, ...] = ("flash",)  # and under which they still do with `use_cache`
    reads_offsets: bool = True  # under flash
    needs_text_row: bool = False  # boundaries are found only with four rows of positions
    obeys_4d_mask: bool = True
    states: tuple[LayerKind, ...] = ()  # the kinds of layer that carry state across documents
    attends: bool = True  # whether it has attention at all
    window_on_every_layer: bool = True  # without `layer_types`
    layer_types: tuple[str, ...] = ()  # the several that it has by default
    images_see_themselves: bool = False  # by `token_type_ids`
    position_embedding: str | None = None
    counts_padding: bool = True  # without position_ids
    layer_kinds: Mapping[str, LayerKind] = field(default_factory=dict)  # by the names in `layer_types`


@cache
def table() -> dict[str, Any]:
    return json.loads(TABLE.read_text(encoding="utf-8"))


def known_architecture(model_type: str) -> Architecture | None:
    if (entry := table()["architectures"].get(model_type)) is None:
        return None
    own: dict[str, Any] = {name: tuple(value) if isinstance(value, list) else value for name, value in entry.items()}
    return Architecture(**own)


def architecture_of(model_config: ModelConfig) -> Architecture:
    return known_architecture(model_config.model_type) or Architecture()


def implied_facts(model_config: ModelConfig) -> dict[str, Any]:
    """What follows from the architecture, where the context does not say."""
    architecture = architecture_of(model_config)
    causal = architecture.causal_as_decoder if model_config.is_decoder else architecture.causal
    implied = {
        "is_causal": None if causal and not model_config.is_encoder_decoder else False,
        "position_embedding": architecture.position_embedding,
    }
    return {name: value for name, value in implied.items() if value is not None and model_config.lacks(name)}


def kernel_family(name: str) -> str:
    """FlexAttention builds its mask as sdpa does. Empty where no kernel is named."""
    if "flash" in name or name in ("fa2", "fa3", "fa4"):
        return "flash"
    return "eager" if name.endswith("eager") else "sdpa" * bool(name)
