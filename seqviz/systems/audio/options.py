"""The collator's options, which a config's `options` and the Python API share."""

import math
from typing import TYPE_CHECKING, Annotated, Any, Literal

from seqviz.core.errors import SeqvizError
from seqviz.core.validation.fields import Count, Flag, Real, Size, StrictModel, Whole, Word, display_value
from seqviz.core.validation.messages import validated

ENCODER_RATES = {"whisper": 16_000, "xcodec": 24_000}  # in Hz
_MAX_CHUNK_SECONDS = 30


class Options(StrictModel):
    """The options as a config gives them. `AudioOptions` describes every field."""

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
        """The rate that the encoder takes, in Hz."""
        return ENCODER_RATES[self.encoder]

    @property
    def chunk_size(self) -> int:
        """The greatest length of a chunk, in audio samples."""
        return math.floor(self.chunk_size_seconds * self.sample_rate)


class AudioOptions(Options):
    """The options of the Higgs-Audio collator. The five ids are required.

    Args:
        audio_in_token_id: The placeholder in the text for a clip that the model hears.
        audio_out_token_id: The placeholder in the text for a clip that the model speaks.
        pad_token_id: The id that pads the text.
        audio_stream_bos_id: The marker that starts a stream of codes.
        audio_stream_eos_id: The marker that ends a stream of codes.
        round_to: The padded text's length is a multiple of this.
        pad_left: Pad the text on the left instead of on the right.
        encode_whisper_embed: Cut the waveforms into chunks and give features for them, with either encoder.
        encoder: "whisper", which takes 16,000 Hz, or "xcodec", which takes 24,000 Hz.
        mel_bins: The size of Whisper's features.
        encoder_padding_method: "max_length" pads every chunk to 3,000 frames. "longest", which xcodec needs, pads to
            the batch's longest chunk.
        chunk_size_seconds: The greatest length of a chunk, at most 30. A placeholder repeats once for every chunk.
        vad_cut: End chunks at a waveform's voice-activity cuts. A pause joins the cut after it.
        split_vads: With `vad_cut`, drop the pauses.
        duplicate_audio_triplet: Repeat a placeholder together with the tokens before and after it.
        return_audio_in_tokens: Return the codes of audio-in clips. When this is off they are not read, but they still
            take their place in a sample's `codes`.
        audio_num_codebooks: Keep only this many codebooks. None keeps all.
        use_delay_pattern: Start codebook k with a delay of k columns.
        disable_audio_codes_transform: Pass `codes` and `code_labels` through, with no markers and no delay.
        mask_audio_out_token_label: Give every audio-out placeholder the label -100.

    Raises:
        SeqvizError: If an option is missing or unknown, or has the wrong type.

    Example:
        >>> from seqviz import audio
        >>> options = audio.AudioOptions(
        ...     audio_in_token_id=90, audio_out_token_id=91, pad_token_id=0,
        ...     audio_stream_bos_id=98, audio_stream_eos_id=99, chunk_size_seconds=10,
        ... )
        >>> options.sample_rate, options.chunk_size
        (16000, 160000)
    """

    # This makes a bad option raise a SeqvizError instead of pydantic's error. It is hidden from type checkers, so
    # that they keep the signature that they derive from the fields.
    if not TYPE_CHECKING:

        def __init__(self, **options: Any) -> None:
            super().__init__(**dict(validated(Options, options)))


def check_options(options: Options) -> None:
    """Check what the fields' types do not: the rules that involve several options, or that have an error code."""
    if options.encoder not in ENCODER_RATES:
        raise SeqvizError(
            f"options.encoder: {display_value(options.encoder)} is not an encoder. Use {' or '.join(ENCODER_RATES)}.",
            code="encoder",
        )
    if options.encode_whisper_embed and options.encoder == "xcodec" and options.encoder_padding_method != "longest":
        raise SeqvizError(
            "options.encoder_padding_method: xcodec has no fixed length to pad to. Use longest.", code="padding_method"
        )
    if options.chunk_size < 1 or options.chunk_size_seconds > _MAX_CHUNK_SECONDS:
        raise SeqvizError(
            f"options.chunk_size_seconds: {options.chunk_size_seconds:g} is out of range. "
            f"Give at least the duration of one audio sample, and at most {_MAX_CHUNK_SECONDS}.",
            code="chunk_size",
        )
    if options.audio_in_token_id == options.audio_out_token_id:
        raise SeqvizError("options.audio_out_token_id: it equals audio_in_token_id. Give each placeholder its own id.")
