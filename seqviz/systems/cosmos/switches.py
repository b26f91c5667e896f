"""The settings of a Cosmos config that Compare can change. A switch is a set of overrides that makes batch B from A."""

from collections.abc import Sequence
from typing import Any, get_args

from seqviz.analysis.compare.switches import Overrides, Switch
from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Modality, Mode
from seqviz.systems.cosmos.attention.neighbourhoods import rank_of
from seqviz.systems.cosmos.attention.runtime import IMPLEMENTATIONS, AttentionRuntime
from seqviz.systems.cosmos.configured import CosmosBatch
from seqviz.systems.cosmos.schema import AUGUST_2026, EXPLICIT_TIMES, MROPE, Scope

# Clears the implementation, so that one is chosen which suits the changed pack.
_AUTOMATIC_ATTENTION = {"attention": {"implementation": None}}


def cosmos_switches(batch: CosmosBatch) -> dict[str, Switch]:
    """List the switches of a Cosmos batch by name. Each one also sets the options that its new value requires."""
    options = batch.pack.options

    def flipped(name: str, **required: Any) -> Overrides:
        return {"options": {name: not getattr(options, name), **required}}

    without_mrope = {"position_embedding_type": "3d_rope", "video_temporal_causal": False}
    flips: dict[str, Overrides] = {
        "supertokens": flipped("video_temporal_causal", position_embedding_type=MROPE) | _AUTOMATIC_ATTENTION,
        "position type": {"options": without_mrope if options.mrope else {"position_embedding_type": MROPE}},
        "fps modulation": flipped("enable_fps_modulation"),
        "spatial reset": flipped("unified_3d_mrope_reset_spatial_ids"),
        "patch size": {"options": {"latent_patch_size": 2 if options.latent_patch_size == 1 else 1}},
        "closing token": flipped("include_end_of_generation_token") | _AUTOMATIC_ATTENTION,
    }
    flips["release"] = _other_release(batch)
    # Cameras, LiDAR and the like need mRoPE and cannot be supertokens. The August 2026 release has only mRoPE.
    if any(sample.is_extended for sample in batch.pack.samples):
        del flips["supertokens"], flips["position type"]
    elif options.cosmos_release == AUGUST_2026:
        del flips["position type"]
    if batch.pack.media.views:
        mode = "latent_index" if options.explicit_times else EXPLICIT_TIMES
        flips["explicit times"] = {"options": {"vision_temporal_position_mode": mode}}
    option_switches = {name: Switch.to(overrides) for name, overrides in flips.items()}
    return _scope_switch(batch) | option_switches | attention_switches(batch)


def _other_release(batch: CosmosBatch) -> Overrides:
    release = "original" if batch.pack.options.cosmos_release == AUGUST_2026 else AUGUST_2026
    overrides: Overrides = {"options": {"cosmos_release": release, "position_embedding_type": MROPE}}
    return overrides | _AUTOMATIC_ATTENTION if batch.model_config.attn_implementation == "flex" else overrides


def _scope_switch(batch: CosmosBatch) -> dict[str, Switch]:
    """Offer the other multiview attention scopes, if the batch has cameras or LiDAR or already uses multiview."""
    runtime = batch.part(AttentionRuntime)
    modalities = batch.layout.modality_counts.keys()
    assert runtime
    is_multiview = runtime.implementation == "multiview"
    if not (is_multiview or runtime.media.views or Modality.LIDAR in modalities):
        return {}
    scopes = list(get_args(Scope))
    if {Modality.VISION, Modality.LIDAR} <= modalities:
        scopes.remove("same_view_or_frame")  # A LiDAR sweep is not the same frame as any camera's.
    others = tuple(scope for scope in scopes if not is_multiview or scope != runtime.attention_scope)
    current = runtime.attention_scope if is_multiview else runtime.implementation

    def overrides_for(scope: str) -> Overrides:
        return {"attention": implementation_switch("multiview")["attention"] | {"attention_scope": scope}}

    return {"attention scope": Switch(overrides_for, f"Instead of {current}", "b_scope", others)}


def attention_switches(batch: Batch) -> dict[str, Switch]:
    """Offer the other attention implementations that could run this batch, and a neighbourhood window."""
    runtime = batch.part(AttentionRuntime)
    if runtime is None or Mode.NOISE in batch.layout.splits.mode:  # only flex runs noise splits
        return {}
    not_offered = {runtime.implementation}
    if runtime.release == AUGUST_2026:
        not_offered.add("flex")
    if not batch.layout.modality_counts.keys() & {Modality.VISION, Modality.LIDAR}:
        not_offered.add("multiview")
    others = tuple(name for name in IMPLEMENTATIONS if name not in not_offered)
    switches = {
        "implementation": Switch(implementation_switch, f"Instead of {runtime.implementation}", "b_kernel", others)
    }
    window_axes = max(map(rank_of, set(runtime.media.shapes)), default=0)
    if window_axes and not runtime.media.temporal_causal:
        switches["window"] = Switch(
            lambda text: window_switch(batch, _parse_window(text)),
            "Window on every layer",
            "b_window",
            default=", ".join(["2"] * window_axes),
            hint="Empty means dense.",
        )
    return switches


def _parse_window(text: str) -> list[int] | None:
    """Parse a window such as "4, 8, 8", "4x8x8" or "[4, 8, 8]". Empty text gives None."""
    try:
        return [int(part) for part in text.translate(str.maketrans(",x×[]", "     ")).split()] or None
    except ValueError:
        raise SeqvizError(f"{text[:40]!r} is not a window. Give one whole number per axis, such as 4, 8, 8.") from None


def window_switch(batch: Batch, window: Sequence[int] | None) -> Overrides:
    """Return the overrides that put the same window on every layer. None makes every layer dense."""
    layers = [{"window_size": list(window)} if window else None] * batch.num_layers
    return {"attention": {"implementation": "three_way", "natten_parameter_list": layers}}


def implementation_switch(implementation: str) -> Overrides:
    """Return the overrides that select an implementation, and clear the settings that it does not support.

    Only three_way has windows, and flex has no context parallelism.
    """
    attention: Overrides = {"implementation": implementation}
    if implementation != "three_way":
        attention["natten_parameter_list"] = None
    if implementation == "flex":
        attention["cp_world_size"] = 1
    return {"attention": attention}
