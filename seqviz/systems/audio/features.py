"""What the audio encoder is given: shapes from lengths alone, and values from the caller's extractor."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqviz.core.errors import SeqvizError
from seqviz.systems.audio.options import Options

Extractor = Callable[..., Mapping[str, Any]]
"""Called as transformers' feature extractors are."""

WHISPER_HOP = 160
_WHISPER_FRAMES, _FRAME_MULTIPLE, _HALF_WINDOW = 3_000, 16, 200
_XCODEC_HOP = 960


def feature_shape(chunks: int, longest: int, options: Options) -> tuple[int, int, int]:
    if options.encoder == "xcodec":
        return chunks, 1, -(-longest // _XCODEC_HOP) * _XCODEC_HOP
    if options.encoder_padding_method == "max_length" or not chunks:
        return chunks, options.mel_bins, _WHISPER_FRAMES
    return chunks, options.mel_bins, -(-longest // (WHISPER_HOP * _FRAME_MULTIPLE)) * _FRAME_MULTIPLE


def encoder_samples(shape: tuple[int, int, int], options: Options) -> int:
    """The samples that features of this shape have room for, padding included."""
    return shape[0] * shape[2] * (WHISPER_HOP if options.encoder == "whisper" else 1)


def require_long_enough(longest: int, options: Options) -> None:
    if options.encoder == "whisper" and options.encoder_padding_method == "longest" and 0 < longest <= _HALF_WINDOW:
        raise SeqvizError(
            f"options.encoder_padding_method: the longest chunk has {longest} samples, and Whisper's spectrogram needs "
            f"more than {_HALF_WINDOW}. Use max_length, or longer audio.",
            code="too_short",
        )


def frame_mask(lengths: Tensor, frames: int) -> Tensor:
    """int32 [P, frames]: 1 where a frame starts inside its chunk."""
    return (torch.arange(frames, device=lengths.device) * WHISPER_HOP < lengths[:, None]).int()


def extract(extractor: Extractor, chunks: Sequence[NDArray[np.float32]], options: Options) -> Tensor:
    shape = feature_shape(len(chunks), max(map(len, chunks)), options)
    arguments: dict[str, Any] = {"padding": options.encoder_padding_method}
    if options.encoder == "whisper" and options.encoder_padding_method == "longest":
        arguments["pad_to_multiple_of"] = WHISPER_HOP * _FRAME_MULTIPLE
    if (rate := getattr(extractor, "sampling_rate", options.sample_rate)) != options.sample_rate:
        raise SeqvizError(
            f"The extractor takes {rate} Hz, but {options.encoder} takes {options.sample_rate}. "
            "Pass the encoder's own extractor.",
            code="extractor",
        )
    result = extractor(list(chunks), sampling_rate=options.sample_rate, return_tensors="pt", **arguments)
    key = "input_features" if options.encoder == "whisper" else "input_values"
    features = torch.as_tensor(result.get(key, ()))
    if features.shape != shape:
        raise SeqvizError(
            f"The extractor's `{key}` has shape {list(features.shape)}, not {list(shape)}. "
            "Pass the encoder's own extractor, and set `mel_bins` to its feature size.",
            code="extractor",
        )
    return features
