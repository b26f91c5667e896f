"""The settings of a Cosmos config that Compare can flip."""

from collections.abc import Sequence
from typing import Any, get_args

from seqviz.analysis.compare.switches import Overrides, Switch
from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Modality, Mode
from seqviz.systems.cosmos.attention.neighbourhoods import rank_of
from seqviz.systems.cosmos.attention.runtime import IMPLEMENTATIONS, Runtime
from seqviz.systems.cosmos.configured import CosmosBatch
from seqviz.systems.cosmos.schema import AUGUST_2026, EXPLICIT_TIMES, MROPE, Scope

_ANY_ATTENTION = {"attention": {"implementation": None}}


def cosmos_switches(batch: CosmosBatch) -> dict[str, Switch]:
    """Each also sets whatever the flipped value needs."""
    options = batch.pack.options

    def flipped(name: str, **needs: Any) -> Overrides:
        return {"options": {name: not getattr(options, name), **needs}}

    one_row = {"position_embedding_type": "3d_rope", "video_temporal_causal": False}
    flips: dict[str, Overrides] = {
        "supertokens": flipped("video_temporal_causal", position_embedding_type=MROPE) | _ANY_ATTENTION,
        "position type": {"options": one_row if options.mrope else {"position_embedding_type": MROPE}},
        "fps modulation": flipped("enable_fps_modulation"),
        "spatial reset": flipped("unified_3d_mrope_reset_spatial_ids"),
        "patch size": {"options": {"latent_patch_size": 2 if options.latent_patch_size == 1 else 1}},
        "closing token": flipped("include_end_of_generation_token") | _ANY_ATTENTION,
    }
    flips["release"] = _other_release(batch)
    if any(sample.is_extended for sample in batch.pack.samples):
        del flips["supertokens"], flips["position type"]
    elif options.cosmos_release == AUGUST_2026:
        del flips["position type"]
    if batch.pack.media.views:
        mode = "latent_index" if options.explicit_times else EXPLICIT_TIMES
        flips["explicit times"] = {"options": {"vision_temporal_position_mode": mode}}
    plain = {name: Switch.to(overrides) for name, overrides in flips.items()}
    return _scope_switch(batch) | plain | attention_switches(batch)


def _other_release(batch: CosmosBatch) -> Overrides:
    release = "original" if batch.pack.options.cosmos_release == AUGUST_2026 else AUGUST_2026
    overrides: Overrides = {"options": {"cosmos_release": release, "position_embedding_type": MROPE}}
    return overrides | _ANY_ATTENTION if batch.model_config.attn_implementation == "flex" else overrides


def _scope_switch(batch: CosmosBatch) -> dict[str, Switch]:
    runtime, present = batch.part(Runtime), batch.layout.modality_counts.keys()
    assert runtime
    is_on = runtime.implementation == "multiview"
    if not (is_on or runtime.media.views or Modality.LIDAR in present):
        return {}
    # LiDAR's sweeps match no camera's frames.
    scopes = get_args(Scope)[: 2 if {Modality.VISION, Modality.LIDAR} <= present else 3]
    others = tuple(scope for scope in scopes if not is_on or scope != runtime.attention_scope)
    now = runtime.attention_scope if is_on else runtime.implementation

    def to(scope: str) -> Overrides:
        return {"attention": implementation_switch("multiview")["attention"] | {"attention_scope": scope}}

    return {"attention scope": Switch(to, f"Instead of {now}", "b_scope", others)}


def attention_switches(batch: Batch) -> dict[str, Switch]:
    runtime = batch.part(Runtime)
    if runtime is None or Mode.NOISE in batch.layout.splits.mode:  # only flex runs noise splits
        return {}
    absent = {runtime.implementation, "flex" if runtime.release == AUGUST_2026 else ""}
    if not batch.layout.modality_counts.keys() & {Modality.VISION, Modality.LIDAR}:
        absent.add("multiview")
    others = tuple(name for name in IMPLEMENTATIONS if name not in absent)
    found = {
        "implementation": Switch(implementation_switch, f"Instead of {runtime.implementation}", "b_kernel", others)
    }
    if not runtime.media.temporal_causal and (rank := max(map(rank_of, set(runtime.media.shapes)), default=0)):
        found["window"] = Switch(
            lambda text: window_switch(batch, _window(text)),
            "Window on every layer",
            "b_window",
            default=", ".join(["2"] * rank),
            hint="Empty means dense.",
        )
    return found


def _window(text: str) -> list[int] | None:
    try:
        return [int(part) for part in text.translate(str.maketrans(",x×[]", "     ")).split()] or None
    except ValueError:
        raise SeqvizError(f"{text[:40]!r} is not a window. Give one whole number per axis, such as 4, 8, 8.") from None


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
