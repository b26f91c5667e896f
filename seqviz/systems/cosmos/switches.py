"""The settings of a Cosmos config that Compare can flip."""

from collections.abc import Sequence
from typing import Any

from seqviz.batch import Batch
from seqviz.compare.switches import Overrides, Switch
from seqviz.errors import SeqvizError
from seqviz.layout import Mode
from seqviz.systems.cosmos.attention.neighbourhoods import rank_of
from seqviz.systems.cosmos.attention.runtime import IMPLEMENTATIONS, Runtime
from seqviz.systems.cosmos.configured import CosmosBatch

_MROPE = "unified_3d_mrope"
_ANY_ATTENTION = {"attention": {"implementation": None}}


def cosmos_switches(batch: CosmosBatch) -> dict[str, Switch]:
    """Each also sets whatever the flipped value needs."""
    options = batch.pack.options

    def flipped(name: str, **needs: Any) -> Overrides:
        return {"options": {name: not getattr(options, name), **needs}}

    one_row = {"position_embedding_type": "3d_rope", "video_temporal_causal": False}
    flips: dict[str, Overrides] = {
        "supertokens": flipped("video_temporal_causal", position_embedding_type=_MROPE) | _ANY_ATTENTION,
        "position type": {"options": one_row if options.mrope else {"position_embedding_type": _MROPE}},
        "fps modulation": flipped("enable_fps_modulation"),
        "spatial reset": flipped("unified_3d_mrope_reset_spatial_ids"),
        "patch size": {"options": {"latent_patch_size": 2 if options.latent_patch_size == 1 else 1}},
        "closing token": flipped("include_end_of_generation_token") | _ANY_ATTENTION,
    }
    return {name: Switch.to(overrides) for name, overrides in flips.items()} | attention_switches(batch)


def attention_switches(batch: Batch) -> dict[str, Switch]:
    runtime = batch.part(Runtime)
    if runtime is None or Mode.NOISE in batch.layout.splits.mode:  # only flex runs noise splits
        return {}
    others = tuple(name for name in IMPLEMENTATIONS if name != runtime.implementation)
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
