"""From a config's values to a miniature's: the same layers, windows, head size and rotary settings, but narrow."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

VOCABULARY = 512
KEPT_IDS = 256  # lower ids stay as they are, and special ids above come next
_MOST_SPECIAL = 128

Values = dict[str, Any]

_WIDTHS = ("hidden_size", "d_model", "n_embd", "emb_dim", "embedding_dim")
_HEADS = (
    *("num_attention_heads", "n_head", "n_heads", "num_heads", "attention_heads"),
    *("decoder_attention_heads", "encoder_attention_heads"),
    *("num_decoder_attention_heads", "num_encoder_attention_heads", "swa_num_attention_heads"),
)
_KEY_HEADS = ("num_key_value_heads", "num_kv_heads", "kv_n_heads", "swa_num_key_value_heads", "num_query_groups")
# These follow the model's width wherever the config has them equal to it.
_LIKE_THE_WIDTH = (
    *("word_embed_proj_dim", "attention_hidden_size", "lru_width", "embedding_size", "embedding_dim", "d_model"),
    *("hidden_size", "ple_embed_dim"),
)
_TOWER_OUTPUTS = ("out_hidden_size", "output_hidden_size", "adapter_out_dim")
_TOWER_DEPTHS = ("depth", "num_hidden_layers", "num_blocks", "encoder_layers")
_MOST = {
    **dict.fromkeys(("num_experts", "n_routed_experts", "num_local_experts", "moe_num_experts", "zero_expert_num"), 4),
    **dict.fromkeys(("num_experts_per_tok", "num_experts_per_token", "moe_topk", "moe_k", "moe_top_k"), 2),
    "top_k_experts": 2,
    **dict.fromkeys(("n_group", "topk_group", "num_expert_group", "n_groups", "mamba_n_groups", "mamba_ngroups"), 1),
    **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads", "linear_num_heads", "o_groups"), 2),
    **dict.fromkeys(("index_n_heads", "indexer_n_heads", "index_num_heads", "heads_per_ngram"), 2),
    **dict.fromkeys(("mamba_d_state", "state_size", "ssm_state_size", "time_step_rank", "mamba_dt_rank"), 8),
    **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim", "linear_head_dim"), 16),
    **dict.fromkeys(("chunk_size", "mamba_chunk_size"), 16),
    **dict.fromkeys(("q_lora_rank", "kv_lora_rank", "o_lora_rank", "hc_lowrank", "adapter_rank"), 32),
    **dict.fromkeys(("n_inner", "d_inner", "dff", "dim_ff", "feed_forward_size", "mlp_dim", "block_ff_dim"), 64),
    **dict.fromkeys(("hidden_size_per_layer_input", "router_hidden_size", "prompt_mid_dim"), 32),
    **dict.fromkeys(("input_embedding_size", "output_embedding_size"), 64),
    **dict.fromkeys(("ngram_vocab_size_base", "encoder_hash_byte_group_vocab"), 1021),
}
_FEED_FORWARD = ("intermediate_size", "intermediate_size_mlp", "ffn_dim", "ffn_hidden_size")
_VOCABULARIES = ("vocab_size", "vocab_size_per_layer_input", "decoder_vocab_size", "unpadded_vocab_size")
# CodeGen splits its heads four ways.
_HEAD_COUNTS = {"codegen": 4}
# Two heads of these would be too many weights.
_WIDEST_HEAD: dict[Any, int] = {"codegen": 64, "xlstm": 64}


def special_ids(values: Mapping[str, Any]) -> dict[int, int]:
    """The config's special ids that are too high for a miniature, each with the id that stands for it."""
    high = sorted({token_id for token_id in _ids_in(values) if token_id >= KEPT_IDS})[:_MOST_SPECIAL]
    return {token_id: KEPT_IDS + number for number, token_id in enumerate(high)}


def folded(ids: Any, special: Mapping[int, int]) -> Any:
    """Map a tensor of token ids into a miniature's vocabulary. No ordinary id becomes a special one."""
    first = KEPT_IDS + _MOST_SPECIAL
    result = ids.where(ids < KEPT_IDS, first + ids % (VOCABULARY - first))
    for real_id, small_id in special.items():
        result[ids == real_id] = small_id
    return result


def shrunk(values: Mapping[str, Any], special: Mapping[int, int]) -> Values:
    """Return a miniature's config, from a whole config's `to_dict()` and its `special_ids`."""
    return _part(values, special, shrunk_hidden_size(values), is_tower=False)


def shrunk_hidden_size(values: Mapping[str, Any]) -> int:
    """The hidden size of the miniature's language model, or 0 if the config states none."""
    return _width(_text_part(values))


def _text_part(values: Mapping[str, Any]) -> Mapping[str, Any]:
    inner = (values.get(name) for name in ("thinker_config", "text_config", "decoder"))
    return next((_text_part(part) for part in inner if isinstance(part, Mapping)), values)


def _names_ids(key: str) -> bool:
    return key.endswith(("_token_id", "_token_index", "_token_ids"))


def _ids_in(values: Mapping[str, Any]) -> Iterator[int]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _ids_in(value)
        elif _names_ids(str(key)):
            yield from filter(_is_count, value if isinstance(value, list | tuple) else [value])


def _is_count(value: Any) -> bool:
    return type(value) is int and value > 0


def _first(values: Mapping[str, Any], names: tuple[str, ...]) -> int:
    return next((values[name] for name in names if _is_count(values.get(name))), 0)


def _changed(value: Any, change: Callable[[int], int]) -> Any:
    """Change a figure, or all of a list of them, since some configs give one for each layer."""
    if isinstance(value, list | tuple):
        return [_changed(figure, change) for figure in value]
    return change(value) if _is_count(value) else value


def _head_count(values: Mapping[str, Any]) -> int:
    return min(_first(values, _HEADS), _HEAD_COUNTS.get(values.get("model_type", ""), 2))


def _width(values: Mapping[str, Any]) -> int:
    """The miniature's hidden size. It has fewer heads, each of the real size."""
    width, heads = _first(values, _WIDTHS), _first(values, _HEADS)
    if not heads or values.get("model_type") == "mamba2":
        return min(width, 64)
    head_size = width // heads
    if width % heads:
        head_size = _first(values, ("head_dim",)) or head_size
    head_size = min(head_size, _WIDEST_HEAD.get(values.get("model_type"), width))
    return min(width, _head_count(values) * head_size)


def _part(values: Mapping[str, Any], special: Mapping[int, int], text_width: int, is_tower: bool) -> Values:
    """Shrink one config, and those nested in it. `text_width` is the width that a tower must give its output."""
    small = dict(values)
    width, heads = _first(values, _WIDTHS), _first(values, _HEADS)
    narrow, few = _width(values) or min(width, 64), _head_count(values) or 2
    for key, value in values.items():
        if key == "per_layer_config" and isinstance(value, Mapping):
            shared = {name: setting for name, setting in values.items() if name != key}
            small[key] = {}
            for layer, overrides in value.items():
                small_layer = _part(shared | overrides, special, text_width, is_tower)
                small[key][layer] = {name: small_layer[name] for name in overrides}
        elif isinstance(value, Mapping) and (key.endswith("config") or "model_type" in value):
            small[key] = _part(value, special, text_width, is_tower or "vision" in key or "audio" in key)
        elif _names_ids(key):
            small[key] = _changed(value, lambda token_id: special.get(token_id, min(token_id, VOCABULARY - 1)))
        elif key in _VOCABULARIES:
            small[key] = _changed(value, lambda _: VOCABULARY)
        elif key in _HEADS or key == "num_attention_heads_per_layer":
            small[key] = _changed(value, partial(min, few))
        elif key in _KEY_HEADS or key == "num_global_key_value_heads":
            small[key] = _changed(value, lambda key_heads: few if key_heads >= heads > 0 else 1)
        elif key in (*_WIDTHS, *_LIKE_THE_WIDTH) and value == width:
            small[key] = narrow
        elif key in _TOWER_OUTPUTS and is_tower:
            small[key] = text_width
        elif key in _MOST or key.endswith(_FEED_FORWARD):
            small[key] = _changed(value, partial(min, _MOST.get(key, 64)))
    small |= _state_space(small, narrow)
    return small | _tower(values, small, text_width) if is_tower else small


def _state_space(small: Values, width: int) -> Values:
    """Mamba's heads must fill its inner width exactly."""
    inner = int(width * (small.get("mamba_expand") or small.get("expand") or 2))
    if small.get("mamba_d_ssm"):
        return {"mamba_d_ssm": 64, "mamba_n_heads": 2, "mamba_d_head": 32}
    if "mamba_n_heads" in small:
        return {"mamba_n_heads": 2, "mamba_d_head": inner // 2}
    if "mamba_num_heads" in small:
        return {"mamba_num_heads": 2, "mamba_head_dim": 32}
    if "n_mamba_heads" in small:
        return {"n_mamba_heads": 2, "mamba_headdim": inner // 2, "attention_hidden_size": 2 * width}
    if small.get("model_type") == "mamba2":
        return {"num_heads": 2, "head_dim": inner // 2}
    return {}


def _tower(values: Mapping[str, Any], small: Values, text_width: int) -> Values:
    """A tower's own layers are not traced, so two will do."""
    changed: Values = {key: 2 for key in _TOWER_DEPTHS if _first(values, (key,)) > 2}
    for key in ("deepstack_visual_indexes", "fullatt_block_indexes", "global_attn_indexes"):
        if values.get(key):
            changed[key] = [1]
    if isinstance(values.get("layer_types"), list):
        changed["layer_types"] = values["layer_types"][:2]
    if isinstance(layers := small.get("per_layer_config"), Mapping):
        changed["per_layer_config"] = {number: layer for number, layer in layers.items() if int(number) < 2}
    # In Qwen2-VL, the tower's width is `embed_dim`, and `hidden_size` is that of its output.
    width, heads = _first(values, ("embed_dim",)), _first(values, _HEADS)
    if width and heads:
        changed |= {"embed_dim": width // heads * _first(small, _HEADS), "hidden_size": text_width}
    return changed
