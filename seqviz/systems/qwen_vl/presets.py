"""The settings of the published models Qwen2-VL-7B, Qwen2.5-VL-7B and Qwen3-VL-8B."""

from typing import Any

from seqviz.core.batch import Traits

_QWEN2_PROCESSOR = {
    "patch_size": 14,
    "min_pixels": 3_136,
    "max_pixels": 12_845_056,
    "video_min_pixels": 3_136,
    "video_max_pixels": 12_845_056,
}
_QWEN3_PROCESSOR = {
    "patch_size": 16,
    "min_pixels": 65_536,
    "max_pixels": 16_777_216,
    "video_min_pixels": 4_096,
    "video_max_pixels": 25_165_824,
}
PROCESSORS = {
    "qwen2_vl": _QWEN2_PROCESSOR,
    "qwen2_5_vl": _QWEN2_PROCESSOR,
    "qwen3_vl": _QWEN3_PROCESSOR,
    "qwen3_vl_moe": _QWEN3_PROCESSOR,
}
"""The processor's settings for each `model_type`. A model's config.json has no pixel limits, so they come from here."""

_QWEN2_7B = {
    "num_layers": 28,
    "num_heads": 28,
    "num_kv_heads": 4,
    "head_dim": 128,
    "hidden_size": 3584,
    "mlp_size": 18944,
    "rope_theta": 1e6,
    "mrope_section": (16, 24, 24),
    "mrope_interleaved": False,
}
_QWEN3_8B = {
    "num_layers": 36,
    "num_heads": 32,
    "num_kv_heads": 8,
    "head_dim": 128,
    "hidden_size": 4096,
    "mlp_size": 12288,
    "rope_theta": 5e6,
    "mrope_section": (24, 20, 20),
    "mrope_interleaved": True,
}

PRESETS: dict[str, dict[str, Any]] = {
    name: {"layout": "qwen_vl", "options": {"model_type": model_type}, "model": model}
    for name, model_type, model in (
        ("qwen2.5-vl", "qwen2_5_vl", _QWEN2_7B),
        ("qwen3-vl", "qwen3_vl", _QWEN3_8B),
        ("qwen2-vl", "qwen2_vl", _QWEN2_7B),
    )
}

TRAITS = Traits(trains_on_ids=True, needs_grids=True)
