"""The collator's options, for configs and for callers."""

import math
from typing import TYPE_CHECKING, Annotated, Any, Literal

from seqviz.core.errors import SeqvizError
from seqviz.core.validation.fields import Count, Flag, Real, Size, StrictModel, Whole, Word, display_value
from seqviz.core.validation.messages import validated

RATES = {"whisper": 16_000, "xcodec": 24_000}
_LONGEST_CHUNK_SECONDS = 30


class Options(StrictModel):
    audio_in_token_id: Count
    audio_out_token_id: Count
    pad_token_id: Count
    audio_stream_bos_id: Count
    audio_stream_eos_id: Count
    round_to: Whole = 8
    pad_left: Flag = False
    encode_whisper_embed: Flag = True
    encoder: Annotated[str, Word] = "whisper"
    mel_bins: Size = 128
    encoder_padding_method: Annotated[Literal["max_length", "longest"], Word] = "max_length"
    chunk_size_seconds: Real = 30
    vad_cut: Flag = False
    split_vads: Flag = False
    duplicate_audio_triplet: Flag = False
    return_audio_in_tokens: Flag = True
    audio_num_codebooks: Size | None = None
    use_delay_pattern: Flag = False
    disable_audio_codes_transform: Flag = False
    mask_audio_out_token_label: Flag = True

    @property
    def sample_rate(self) -> int:
        """The encoder's."""
        return RATES[self.encoder]

    @property
    def chunk_size(self) -> int:
        """In samples."""
        return math.floor(self.chunk_size_seconds * self.sample_rate)


class AudioOptions(Options):
    """Five ids are required. docs/systems/audio.md gives the other options and their defaults."""

    # Hidden, so that type checkers keep the signature that they derive from the fields.
    if not TYPE_CHECKING:

        def __init__(self, **options: Any) -> None:
            super().__init__(**dict(validated(Options, options)))


def check_options(options: Options) -> None:
    """The rules that span options, or whose refusals carry a code."""
    if options.encoder not in RATES:
        raise SeqvizError(
            f"options.encoder: {display_value(options.encoder)} is not an encoder. Use {' or '.join(RATES)}.",
            code="encoder",
        )
    if options.encode_whisper_embed and options.encoder == "xcodec" and options.encoder_padding_method != "longest":
        raise SeqvizError(
            "options.encoder_padding_method: xcodec has no fixed length to pad to. Use longest.", code="padding_method"
        )
    if options.chunk_size < 1 or options.chunk_size_seconds > _LONGEST_CHUNK_SECONDS:
        raise SeqvizError(
            f"options.chunk_size_seconds: {options.chunk_size_seconds:g} will not do. "
            f"Give at least one sample's time, and at most {_LONGEST_CHUNK_SECONDS}.",
            code="chunk_size",
        )
    if options.audio_in_token_id == options.audio_out_token_id:
        raise SeqvizError("options.audio_out_token_id: it equals audio_in_token_id. Give each placeholder its own id.")
