"""What each of transformers' architectures does with a packed batch, as scripts/measure_architectures.py saw it.

There is one table for each measured release of transformers, and it holds for no other release.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from seqviz.core.batch import ModelConfig
from seqviz.core.batch.layers import LayerKind
from seqviz.core.model.release import installed_transformers

TABLES = Path(__file__).with_name("architecture_tables")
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


# What an architecture is. The other fields say how one release's code treats it, which often changes.
_OF_THE_DESIGN = (
    *("causal", "causal_as_decoder", "states", "attends", "window_on_every_layer", "layer_types", "layer_kinds"),
    *("images_see_themselves", "position_embedding", "counts_padding"),
)


@cache
def releases() -> tuple[str, ...]:
    """List the releases of transformers that have a table, the oldest first."""
    names = (path.stem for path in TABLES.glob("*.json"))
    return tuple(sorted(names, key=lambda name: [int(number) for number in name.split(".")]))


@cache
def table(release: str) -> dict[str, Any]:
    """Read the table of one of `releases()`."""
    return json.loads((TABLES / f"{release}.json").read_text(encoding="utf-8"))


def release_of(model_config: ModelConfig) -> str:
    """Name the release of transformers that runs the model: the stated one, else the installed one, else ""."""
    return model_config.transformers_release or installed_transformers()


@lru_cache(maxsize=256)
def measured_architecture(model_type: str, release: str) -> Architecture | None:
    """Look up a `model_type`, such as "llama". Return None if it was not measured under exactly this release."""
    if release not in releases() or (entry := table(release)["architectures"].get(model_type)) is None:
        return None
    arguments: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in entry.items()
    }
    return Architecture(**arguments)


@lru_cache(maxsize=64)
def known_architecture(model_type: str) -> Architecture | None:
    """Return what a `model_type` is under any release, such as an encoder or a hybrid. None if no table has it.

    It has only the facts of the design on which all tables agree, and none on how boundaries are found.
    """
    if not model_type:
        return None
    measured = [found for release in releases() if (found := measured_architecture(model_type, release))]
    if not measured:
        return None
    facts = {name: getattr(measured[0], name) for name in _OF_THE_DESIGN}
    return Architecture(
        **{name: value for name, value in facts.items() if all(getattr(other, name) == value for other in measured)}
    )


def architecture_of(model_config: ModelConfig) -> Architecture:
    """Return what is known of the model. `unmeasured` says whether that is enough for a packed batch to pass."""
    model_type = model_config.model_type
    measured = measured_architecture(model_type, release_of(model_config))
    return measured or known_architecture(model_type) or Architecture()


def unmeasured(model_config: ModelConfig) -> str:
    """Name what is needed to know whether the model keeps packed samples apart, or give "" if a table says so."""
    model_type, release = model_config.model_type, release_of(model_config)
    if not model_type:
        return "model_type"
    if known_architecture(model_type) is None:
        return "the model itself, since its architecture is unknown"
    if not release:
        return "transformers_release"
    if (architecture := measured_architecture(model_type, release)) is None:
        return f"a trace, since {model_type} was not measured under transformers {release}"
    kernel = kernel_family(model_config.attn_implementation)
    if kernel and kernel not in architecture.kernels:
        return f"the model itself, since its architecture was not measured under {kernel}"
    return ""


def flash_starts_at_zero(model_config: ModelConfig) -> bool:
    """Whether flash attention starts a sample at each position 0. Later releases take the row's lowest position."""
    release = release_of(model_config)
    return release in releases() and table(release)["flash_starts_at_zero"]


def implied_fields(model_config: ModelConfig) -> dict[str, Any]:
    """Return the model config fields that follow from the architecture and that the user has not given.

    The installed release is among them, so that a saved batch gets the same verdict on another machine.
    """
    architecture = architecture_of(model_config)
    causal = architecture.causal_as_decoder if model_config.is_decoder else architecture.causal
    implied = {
        "is_causal": None if causal and not model_config.is_encoder_decoder else False,
        "position_embedding": architecture.position_embedding,
        "transformers_release": installed_transformers() or None,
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
