"""One setting flipped, as overrides of a batch's config."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from seqviz.attention.neighbourhoods import rank_of
from seqviz.errors import SeqvizError
from seqviz.packers.batch import Batch
from seqviz.packers.cosmos import CosmosBatch
from seqviz.packers.registry import pack_config

Overrides = dict[str, Any]
_MROPE = "unified_3d_mrope"
_ANY_ATTENTION = {"attention": {"implementation": None}}


def switches(batch: Batch) -> dict[str, Overrides]:
    """By the switch's name. Each also sets whatever the flipped value needs."""
    if not isinstance(batch, CosmosBatch):
        return _flags(batch)
    options = batch.pack.options

    def flipped(name: str, **needs: Any) -> Overrides:
        return {"options": {name: not getattr(options, name), **needs}}

    one_row = {"position_embedding_type": "3d_rope", "video_temporal_causal": False}
    return {
        "supertokens": flipped("video_temporal_causal", position_embedding_type=_MROPE) | _ANY_ATTENTION,
        "position type": {"options": one_row if options.mrope else {"position_embedding_type": _MROPE}},
        "fps modulation": flipped("enable_fps_modulation"),
        "spatial reset": flipped("unified_3d_mrope_reset_spatial_ids"),
        "patch size": {"options": {"latent_patch_size": 2 if options.latent_patch_size == 1 else 1}},
        "closing token": flipped("include_end_of_generation_token") | _ANY_ATTENTION,
    }


def _flags(batch: Batch) -> dict[str, Overrides]:
    options = getattr(batch.config.spec, "options", ()) if batch.config else ()
    return {name: {"options": {name: not value}} for name, value in options if isinstance(value, bool)}


def window_rank(batch: Batch) -> int:
    """How many values a window for this batch has; 0 where no window applies."""
    if not batch.runtime or batch.runtime.media.temporal_causal:
        return 0
    return max(map(rank_of, set(batch.runtime.media.shapes)), default=0)


def window_switch(batch: Batch, window: Sequence[int] | None) -> Overrides:
    """The same window on every layer; None makes them all dense."""
    layers = [{"window_size": list(window)} if window else None] * batch.num_layers
    return {"attention": {"implementation": "three_way", "natten_parameter_list": layers}}


def implementation_switch(implementation: str) -> Overrides:
    """Only three_way has windows, and flex has no ranks."""
    attention: Overrides = {"implementation": implementation}
    if implementation != "three_way":
        attention["natten_parameter_list"] = None
    if implementation == "flex":
        attention["cp_world_size"] = 1
    return {"attention": attention}


def switched(batch: Batch, overrides: Overrides, label: str) -> Batch:
    if batch.config is None:
        raise SeqvizError(f"{batch.name} has no config to change. Compare it with another batch.")
    return replace(pack_config(batch.config.overridden(overrides), batch.context), name=f"{batch.name} · {label}")
