"""What some of transformers' default configs lack before a model can be built from them. A real config wins."""

from collections.abc import Mapping
from typing import Any

from seqviz.core.model.release import transformers_is_before

_EXPERTS = {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2}

_COMPLETIONS: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("hunyuan_v1_dense", "hunyuan_v1_moe", "ministral"), {"head_dim": 128}),  # noqa: RUF024
    "dbrx": {"attn_config": {"rope_theta": 500_000.0, "clip_qkv": 8.0}},
    "deepseek_v2": _EXPERTS,
    "dots1": _EXPERTS,
    "lfm2_moe": {"layer_types": ["conv", "conv", "full_attention", "conv"] * 8},
    "nemotron": {"num_key_value_heads": 8},
    "xmod": {"default_language": "en_XX"},
}

_QWEN2_ROPE = {"rope_scaling": {"rope_type": "default", "mrope_section": [16, 24, 24]}}
_QWEN3_ROPE = {"rope_scaling": {"rope_type": "default", "mrope_section": [24, 20, 20], "mrope_interleaved": True}}
# Each with the release from which its default config is known to be whole.
_EARLIER_COMPLETIONS: dict[str, tuple[tuple[int, int], dict[str, Any]]] = {
    **{name: ((5, 27), {"text_config": _QWEN2_ROPE}) for name in ("qwen2_vl", "qwen2_5_vl")},
    **{name: ((5, 0), {"text_config": _QWEN3_ROPE}) for name in ("qwen3_vl", "qwen3_vl_moe")},
}


def completed(config: Mapping[str, Any]) -> dict[str, Any]:
    """Add what the default config of this `model_type` lacks under the installed transformers."""
    name = config["model_type"]
    defaults = _COMPLETIONS.get(name, {})
    if name in _EARLIER_COMPLETIONS:
        release, earlier = _EARLIER_COMPLETIONS[name]
        defaults = earlier if transformers_is_before(*release) else defaults
    whole = defaults | dict(config)
    if "text_config" in defaults and isinstance(config.get("text_config"), Mapping):
        whole["text_config"] = defaults["text_config"] | dict(config["text_config"])
    return whole
