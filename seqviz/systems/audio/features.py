"""The audio encoder's input features. Their shape follows from lengths alone; their values need an extractor."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqviz.core.errors import SeqvizError
from seqviz.systems.audio.options import Options

Extractor = Callable[..., Mapping[str, Any]]
"""One of transformers' feature extractors, or any function that is called in the same way."""

_WHISPER_HOP = 160  # audio samples from one spectrogram frame to the next
_WHISPER_HALF_WINDOW = 200  # the spectrogram mirrors this many audio samples at each end
_WHISPER_MAX_FRAMES = 3_000  # 30 seconds
_WHISPER_PAD_MULTIPLE = 16 * _WHISPER_HOP  # `longest` pads to a multiple of 16 frames
_XCODEC_HOP = 960


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def feature_shape(chunk_count: int, longest_chunk: int, options: Options) -> tuple[int, int, int]:
    """Return [chunks, mel bins, frames] for Whisper, or [chunks, 1, audio samples] for xcodec."""
    if options.encoder == "xcodec":
        return chunk_count, 1, round_up(longest_chunk, _XCODEC_HOP)
    if options.encoder_padding_method == "max_length" or not chunk_count:
        return chunk_count, options.mel_bins, _WHISPER_MAX_FRAMES
    return chunk_count, options.mel_bins, round_up(longest_chunk, _WHISPER_PAD_MULTIPLE) // _WHISPER_HOP


def padded_audio_length(shape: tuple[int, int, int], options: Options) -> int:
    """Return how many audio samples features of this shape have room for, padding included."""
    chunk_count, _, width = shape
    samples_per_column = _WHISPER_HOP if options.encoder == "whisper" else 1
    return chunk_count * width * samples_per_column


def require_long_enough(longest_chunk: int, options: Options) -> None:
    """Refuse a batch whose audio is too short for Whisper's spectrogram."""
    pads_to_longest = options.encoder == "whisper" and options.encoder_padding_method == "longest"
    if pads_to_longest and 0 < longest_chunk <= _WHISPER_HALF_WINDOW:
        raise SeqvizError(
            f"options.encoder_padding_method: the longest chunk has {longest_chunk} samples, and Whisper's "
            f"spectrogram needs more than {_WHISPER_HALF_WINDOW}. Use max_length, or longer audio.",
            code="too_short",
        )


def whisper_frame_mask(chunk_lengths: Tensor, frames: int) -> Tensor:
    """Return an int32 [chunks, frames] mask that is 1 where a frame starts inside its chunk, and 0 in the padding."""
    frame_starts = torch.arange(frames, device=chunk_lengths.device) * _WHISPER_HOP
    return (frame_starts < chunk_lengths[:, None]).int()


def extract_features(extractor: Extractor, chunks: Sequence[NDArray[np.float32]], options: Options) -> Tensor:
    """Run the extractor once on all chunks, and refuse its result unless it has the shape that the encoder takes."""
    extractor_rate = getattr(extractor, "sampling_rate", options.sample_rate)
    if extractor_rate != options.sample_rate:
        raise SeqvizError(
            f"The extractor takes {extractor_rate} Hz, but {options.encoder} takes {options.sample_rate}. "
            "Pass the encoder's own extractor.",
            code="extractor",
        )
    padding: dict[str, Any] = {"padding": options.encoder_padding_method}
    if options.encoder == "whisper" and options.encoder_padding_method == "longest":
        padding["pad_to_multiple_of"] = _WHISPER_PAD_MULTIPLE
    result = extractor(list(chunks), sampling_rate=options.sample_rate, return_tensors="pt", **padding)

    key = "input_features" if options.encoder == "whisper" else "input_values"
    features = torch.as_tensor(result.get(key, ()))
    expected_shape = feature_shape(len(chunks), max(map(len, chunks)), options)
    if features.shape != expected_shape:
        raise SeqvizError(
            f"The extractor's `{key}` has shape {list(features.shape)}, not {list(expected_shape)}. "
            "Pass the encoder's own extractor, and set `mel_bins` to its feature size.",
            code="extractor",
        )
    return features
