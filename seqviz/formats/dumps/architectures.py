"""What each of transformers' architectures does with a packed batch, as scripts/measure_architectures.py saw it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from seqviz.core.batch import ModelConfig
from seqviz.core.batch.layers import LayerKind

TABLE = Path(__file__).with_name("architectures.json")
KERNELS = ("eager", "sdpa", "flash")


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """How one architecture treats a packed batch. An unknown one gets the defaults, those of a standard decoder."""

    kernels: tuple[str, ...] = KERNELS  # the kernels under which it was measured
    causal: bool = True
    causal_as_decoder: bool = True  # whether it is causal when `is_decoder` is set
    reads_positions: tuple[str, ...] = KERNELS  # the kernels under which restarting positions separate samples
    despite_cache: tuple[str, ...] = ("flash",)  # the kernels under which they still do so with `use_cache`
    reads_offsets: bool = True  # whether it hands cu_seqlens to flash attention
    needs_text_row: bool = False  # whether it finds boundaries only when position_ids has four rows
    obeys_4d_mask: bool = True
    states: tuple[LayerKind, ...] = ()  # the kinds of layer that carry state across samples
    attends: bool = True  # whether it has attention at all
    window_on_every_layer: bool = True  # whether `sliding_window` narrows all layers if there are no `layer_types`
    layer_types: tuple[str, ...] = ()  # its default layer types, if it has several
    images_see_themselves: bool = False  # whether `token_type_ids` makes each image bidirectional
    position_embedding: str | None = None
    counts_padding: bool = True  # whether its default positions count padding tokens
    layer_kinds: Mapping[str, LayerKind] = field(default_factory=dict)  # by the names in `layer_types`


@cache
def table() -> dict[str, Any]:
    return json.loads(TABLE.read_text(encoding="utf-8"))


@lru_cache(maxsize=64)
def known_architecture(model_type: str) -> Architecture | None:
    """Look up a `model_type`, such as "llama". Return None if it was not measured."""
    if (entry := table()["architectures"].get(model_type)) is None:
        return None
    arguments: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in entry.items()
    }
    return Architecture(**arguments)


def architecture_of(model_config: ModelConfig) -> Architecture:
    return known_architecture(model_config.model_type) or Architecture()


def implied_fields(model_config: ModelConfig) -> dict[str, Any]:
    """Return the model config fields that follow from the architecture and that the user has not given."""
    architecture = architecture_of(model_config)
    causal = architecture.causal_as_decoder if model_config.is_decoder else architecture.causal
    implied = {
        "is_causal": None if causal and not model_config.is_encoder_decoder else False,
        "position_embedding": architecture.position_embedding,
    }
    return {name: value for name, value in implied.items() if value is not None and model_config.lacks(name)}


def kernel_family(name: str) -> str:
    """Map an `attn_implementation` to one of `KERNELS`, or to "" if none is named."""
    if not name:
        return ""
    if "flash" in name or name in ("fa2", "fa3", "fa4"):
        return "flash"
    # FlexAttention builds its mask as sdpa does.
    return "eager" if name.endswith("eager") else "sdpa"
