"""`ModelConfig`: what a batch's tensors cannot say about the model, such as its special ids and how it is run.

It is read from a "context", which is any mapping with such keys: a model's config.json, or the user's overrides.
"""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from functools import lru_cache
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from seqviz.core import limits
from seqviz.core.errors import error_location
from seqviz.core.memo import remembered
from seqviz.core.model.shape import ModelShape
from seqviz.core.model.turn_markers import TurnMarkers
from seqviz.core.tokenizer import default_template
from seqviz.core.validation.fields import Count, Flag, Rate, Size, Whole, Word, normalize_word, or_newer
from seqviz.core.validation.messages import try_validate, validated

_Dashed = BeforeValidator(lambda value: normalize_word(value).replace("_", "-") if isinstance(value, str) else value)
_OneOrSeveral = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
_Scope = Literal["all_views", "same_view", "same_view_or_frame"]
_StatedObjective = Literal["next-token", "masked-token", "token-classes", "sample-classes", "sequence-to-sequence"]
# The names that a model's config.json uses, so that one can serve as the context.
_ALIASES = {
    "_attn_implementation": "attn_implementation",
    "transformers_version": "transformers_release",
    "image_token_index": "image_token_id",
    "video_token_index": "video_token_id",
    "audio_token_index": "audio_token_id",
    "merge_size": "spatial_merge_size",
    "context_parallel_size": "cp_size",
    "cp_world_size": "cp_size",
    **dict.fromkeys(("num_hidden_layers", "n_layer"), "num_layers"),
    **dict.fromkeys(("num_attention_heads", "n_head"), "num_heads"),
    "num_key_value_heads": "num_kv_heads",
    "answer_only_loss": "assistant_only_loss",
    "layers_block_type": "layer_types",
    "conv_l_cache": "conv_width",
    "n_positions": "max_position_embeddings",
    "n_embd": "hidden_size",
    "intermediate_size": "mlp_size",
}


_FIELDS_FROM_VISION_CONFIG = ("spatial_merge_size", "tokens_per_second", "image_token_id", "video_token_id")
_UNKNOWN_IF_INVALID = ("sliding_window", "attention_chunk_size", "vocab_size", "max_position_embeddings")


class ModelConfig(ModelShape):
    """The model's shape, special token ids and settings. A field that is None or empty is unknown."""

    pad_token_id: Whole | None = None
    bos_token_id: Whole | None = None
    eos_token_id: Annotated[tuple[Whole, ...], _OneOrSeveral] = ()
    framework: Annotated[str, Word] = ""
    detected_framework: Annotated[str, Word] = ""  # what seqviz told from the objects; a stated `framework` wins
    detected_from: Literal["batch", "loader", "trainer", "caller"] | None = None
    model_type: Annotated[str, Word] = ""
    transformers_release: Annotated[str, Word, Field(max_length=60)] = ""  # the version that runs the model
    attn_implementation: Annotated[str, Word] = ""
    use_cache: Flag | None = None
    is_causal: Flag | None = None
    intended_mask: Annotated[Literal["causal", "bidirectional", "custom"] | None, Word] = None
    samples_from: Annotated[Literal["tensors", "tokens"] | None, Word] = None  # whether EOS and BOS mark samples too
    padding_side: Annotated[Literal["left", "right"] | None, Word] = None
    position_embedding: Annotated[Literal["absolute", "rotary"] | None, Word] = None
    label_convention: Annotated[Literal["shifted-by-model", "pre-shifted"] | None, _Dashed] = None
    objective: Annotated[_StatedObjective | None, _Dashed] = None
    ignore_index: Whole | None = None
    position_scheme: Annotated[Literal["per-sample", "running", "custom"] | None, _Dashed] = None
    vocab_size: Whole | None = None
    max_position_embeddings: Whole | None = None
    past_length: Count | None = None
    cp_size: Annotated[Size, Field(le=1024)] | None = None
    max_num_tokens: Size | None = None
    image_token_id: Whole | None = None
    video_token_id: Whole | None = None
    audio_token_id: Whole | None = None
    spatial_merge_size: Annotated[Size, Field(le=1024)] | None = None
    tokens_per_second: Rate | None = None
    audio_stream_bos_id: Whole | None = None
    audio_stream_eos_id: Whole | None = None
    audio_out_token_id: Whole | None = None
    use_delay_pattern: Flag | None = None
    disable_audio_codes_transform: Flag | None = None
    video_temporal_causal: Flag | None = None
    attention_scope: Annotated[_Scope | None, or_newer(_Scope), Word] = None
    unknown_settings: tuple[str, ...] = ()  # the keys of a Cosmos context that may change the mask, kept for its file
    query_block_size: Size | None = None
    cosmos_release: Annotated[Literal["original", "2026-08"] | None, Word] = None
    natten_parameter_list: Any | None = None
    sliding_window: Size | None = None
    attention_chunk_size: Size | None = None
    conv_width: Size | None = None
    use_sliding_window: Flag | None = None
    is_decoder: Flag | None = None
    is_encoder_decoder: Flag | None = None
    gradient_checkpointing: Flag | None = None
    neat_packing: Flag | None = None
    token_strings: dict[int, str] = Field(default_factory=dict)
    special_token_ids: tuple[Whole, ...] = ()
    tokenizer_fit: str = ""  # in a saved batch: "fits", or why its tokenizer did not seem to have made the ids
    chat_template: Annotated[str, BeforeValidator(default_template)] = ""
    turn_markers: TurnMarkers | None = None
    assistant_only_loss: Flag | None = None
    num_generations: Size | None = None
    rollouts_shuffled: Flag | None = None  # whether the trainer has dealt its groups' rows out to micro-batches
    layer_types: Annotated[tuple[Annotated[str, Word], ...], Field(max_length=limits.LAYERS)] = ()
    batch_name: str = ""  # the one to open, in a file of several
    convention: Annotated[str | None, _Dashed] = None
    keys: dict[str, Annotated[str, Word]] = Field(default_factory=dict)  # the role of a key, or `unused`

    def lacks(self, name: str) -> bool:
        """Say whether this field is unknown. 0 and False are known values."""
        return getattr(self, name) in (None, "", (), {})


@lru_cache(maxsize=4096)
def is_field(key: str) -> bool:
    """Whether a key of a context names a field of `ModelConfig`, in any spelling."""
    return _ALIASES.get(normalize_word(key), normalize_word(key)) in ModelConfig.model_fields


def known_fields(context: Mapping[Any, Any]) -> dict[str, Any]:
    """Pick the fields of `ModelConfig` out of a context. Other keys are ignored, since a model's config has hundreds.

    A multimodal model nests its configs. The top level wins over `text_config`, then come `vision_config` and
    `thinker_config`.
    """
    entries: list[tuple[str, Any]] = []
    if "thinker_config" in context:
        entries += known_fields(_inner(context, "thinker_config")).items()
    # A vision tower has its own layers and heads, which are not the language model's.
    vision = _entries(_inner(context, "vision_config"))
    entries += {name: value for name, value in vision if name in _FIELDS_FROM_VISION_CONFIG}.items()
    entries += _entries(_inner(context, "text_config"))
    entries = [(name, value) for name, value in entries if name != "transformers_release"]
    if not _was_saved_by_transformers(context):
        entries += _entries(context)
    else:
        # Its `transformers_version` is the one that saved it, often years before this training run.
        entries += _entries({key: value for key, value in context.items() if key != "transformers_version"})
        # A config.json turns the cache on for generation. Trainer and TRL turn it off, and a plain loop does not.
        entries = [(name, value) for name, value in entries if name != "use_cache" or value is False]

    fields: dict[str, Any] = {}
    for name, value in entries:
        # A null at the top of a model's config leaves the value to its text part.
        if value is not None or name not in fields:
            is_blank = isinstance(value, str) and not value.strip()
            fields[name] = None if is_blank else value
    return fields


def _was_saved_by_transformers(context: Mapping[Any, Any]) -> bool:
    """Whether this is a config.json or a generation_config.json, and not a context that was written for seqviz."""
    if "architectures" in context:
        return True
    if "transformers_version" not in context:
        return False
    is_for_generation = "eos_token_id" in context and "model_type" not in context
    return is_for_generation or not all(is_field(str(key)) for key in context)


def _inner(context: Mapping[Any, Any], name: str) -> Mapping[Any, Any]:
    """Return the nested config of this name, or an empty one."""
    nested = context.get(name)
    return nested if isinstance(nested, Mapping) else {}


def _entries(context: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the fields at one level of a context, including its RoPE settings, under `ModelConfig`'s names."""
    for key, value in {**_inner(context, "rope_scaling"), **_inner(context, "rope_parameters"), **context}.items():
        name = _ALIASES.get(normalize_word(key), normalize_word(key))
        if name not in ModelConfig.model_fields:
            continue
        if hasattr(value, "tolist"):
            value = value.tolist()
        if name in ModelShape.model_fields or name in _UNKNOWN_IF_INVALID:
            # Some models give a size for each layer or expert. It is left unknown, so that their batches still open.
            _, problems = try_validate(ModelConfig, {name: value})
            if problems:
                continue
        yield name, value


@remembered
def model_config_from(*contexts: Mapping[Any, Any]) -> ModelConfig:
    """Merge contexts into a validated `ModelConfig`. Where they disagree, the later one wins."""
    with error_location("context"):
        return validated(
            ModelConfig, {name: value for context in contexts for name, value in known_fields(context).items()}
        )


def misspelled_keys(context: Mapping[Any, Any], model_config: ModelConfig) -> dict[str, str]:
    """Find the unknown keys of a context that nearly name a missing field, each with that field's name."""
    unknown = tuple(key for key in context if isinstance(key, str) and not is_field(key))[:200]
    if not unknown:
        return {}
    missing = [
        name for name in ModelConfig.model_fields if model_config.lacks(name) and name not in ModelShape.model_fields
    ]
    return _near_names(unknown, tuple(missing))


@lru_cache(maxsize=32)  # a config.json has dozens of other keys, and comes with every batch
def _near_names(unknown: tuple[str, ...], missing: tuple[str, ...]) -> dict[str, str]:
    meant = {}
    for key in unknown:
        matches = get_close_matches(key[:60].lower(), missing, n=1, cutoff=0.9)
        if matches:
            meant[key] = matches[0]
    return meant
