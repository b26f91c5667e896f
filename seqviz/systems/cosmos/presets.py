"""The settings of the published Cosmos3 models."""

from typing import Any

from seqviz.core.batch import Traits

_COSMOS3_OPTIONS = {
    "position_embedding_type": "unified_3d_mrope",
    "unified_3d_mrope_temporal_modality_margin": 15000,
    "unified_3d_mrope_reset_spatial_ids": True,
    "enable_fps_modulation": True,
    "base_fps": 24,
    "temporal_compression_factor": 4,
    "latent_patch_size": 2,
    "action_dim": 64,
    "max_num_tokens": 74000,
}


def _cosmos3(layers: int, heads: int, hidden: int, mlp: int) -> dict[str, Any]:
    model = {
        "num_layers": layers,
        "num_heads": heads,
        "num_kv_heads": 8,
        "hidden_size": hidden,
        "mlp_size": mlp,
        "head_dim": 128,
        "rope_theta": 5e6,
        "mrope_section": (24, 20, 20),
        "mrope_interleaved": True,
    }
    return {"layout": "cosmos", "options": _COSMOS3_OPTIONS, "model": model}


PRESETS: dict[str, dict[str, Any]] = {
    "cosmos3-nano": _cosmos3(layers=36, heads=32, hidden=4096, mlp=12288),
    "cosmos3-super": _cosmos3(layers=64, heads=64, hidden=5120, mlp=25600),
}

DEFAULT_PRESET = "cosmos3-nano"
"""The preset used for imported files and tables that name no model."""

TRAITS = Traits(splits=True, pre_shifted=True, clip_shares_position=True)
"""The conventions of every Cosmos batch, whether it was packed from a config or read from a dump."""
