"""Code streams: their markers, their labels and the delay pattern."""

import torch
from torch import Tensor

from seqviz.core.errors import SeqvizError
from seqviz.core.layout.parts import IGNORE
from seqviz.systems.audio.options import Options


def apply_delay_pattern(codes: Tensor, bos_id: int, eos_id: int) -> Tensor:
    """[K, T] to [K, T + K − 1]: row k gains k `bos_id` in front and K − 1 − k `eos_id` behind."""
    count, frames = _shape(codes)
    delayed = codes.new_full((count, frames + count - 1), eos_id)
    delayed[:, : count - 1].masked_fill_(torch.ones(count, count - 1, device=codes.device).tril(-1).bool(), bos_id)
    _undelayed(delayed).copy_(codes)
    return delayed


def revert_delay_pattern(delayed: Tensor) -> Tensor:
    """[K, T + K − 1] to [K, T]: the inverse of `apply_delay_pattern`, for one clip."""
    count, width = _shape(delayed)
    if width < count - 1:
        raise SeqvizError(
            f"{count} delayed codebooks take at least {count - 1} columns, not {width}. Give a whole clip."
        )
    return _undelayed(delayed.contiguous()).clone(memory_format=torch.contiguous_format)


def _undelayed(delayed: Tensor) -> Tensor:
    """A view in which each row starts one column later than the row above."""
    count, width = delayed.shape
    return delayed.as_strided((count, width - count + 1), (width + 1, 1))


def _shape(codes: Tensor) -> tuple[int, int]:
    if not isinstance(codes, Tensor) or codes.ndim != 2 or not len(codes):
        raise SeqvizError("These are not one clip's codes. Give a tensor of shape [codebooks, frames].")
    return codes.shape[0], codes.shape[1]


def stream_width(count: int, frames: int, options: Options) -> int:
    if options.disable_audio_codes_transform:
        return frames
    return frames + 2 + (count - 1) * options.use_delay_pattern


def code_stream(codes: Tensor, options: Options) -> Tensor:
    if options.disable_audio_codes_transform:
        return codes
    bos, eos = options.audio_stream_bos_id, options.audio_stream_eos_id
    wrapped = _wrapped(codes, bos, eos)
    return apply_delay_pattern(wrapped, bos, eos) if options.use_delay_pattern else wrapped


def label_stream(codes: Tensor, options: Options) -> Tensor:
    """For codes that are wrapped: the loss falls on each code and on the first EOS of each row."""
    wrapped = _wrapped(codes, IGNORE, options.audio_stream_eos_id)
    return apply_delay_pattern(wrapped, IGNORE, IGNORE) if options.use_delay_pattern else wrapped


def _wrapped(codes: Tensor, first: int, last: int) -> Tensor:
    return torch.cat([codes.new_full((len(codes), 1), first), codes, codes.new_full((len(codes), 1), last)], dim=1)
