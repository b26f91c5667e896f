"""Turns a clip's codes into the stream that the model gets: adds the markers, applies the delay pattern, makes labels.

With three codebooks and two frames, where B and E are the BOS and EOS markers:

    codes     with markers     with the delay pattern too
    a b       B a b E          B a b E E E
    c d       B c d E          B B c d E E
    e f       B e f E          B B B e f E
"""

import torch
from torch import Tensor

from seqviz.core.errors import SeqvizError
from seqviz.core.layout.parts import IGNORE
from seqviz.systems.audio.options import Options


def apply_delay_pattern(codes: Tensor, bos_id: int, eos_id: int) -> Tensor:
    """Delay codebook k by k columns, so that the model predicts the codebooks of a frame one after another.

    Args:
        codes: One clip's codes, as [K, T] for K codebooks and T frames.
        bos_id: The id that fills the k columns in front of codebook k.
        eos_id: The id that fills the K − 1 − k columns behind it.

    Returns:
        A new [K, T + K − 1] tensor, with the dtype and device of `codes`.

    Raises:
        SeqvizError: If `codes` is not a two-dimensional tensor with at least one codebook.

    Example:
        >>> import torch
        >>> from seqviz import audio
        >>> audio.apply_delay_pattern(torch.tensor([[1, 2], [3, 4]]), bos_id=98, eos_id=99).tolist()
        [[1, 2, 99], [98, 3, 4]]
    """
    codebooks, frames = _matrix_shape(codes)
    delayed = codes.new_full((codebooks, frames + codebooks - 1), eos_id)
    before_start = torch.ones(codebooks, codebooks - 1, device=codes.device).tril(-1).bool()
    delayed[:, : codebooks - 1].masked_fill_(before_start, bos_id)
    _view_without_delay(delayed).copy_(codes)
    return delayed


def revert_delay_pattern(delayed: Tensor) -> Tensor:
    """Undo `apply_delay_pattern` for one clip.

    Args:
        delayed: One clip's delayed codes, as [K, T + K − 1].

    Returns:
        A new [K, T] tensor. If the stream came from the collator, its first and last columns are the BOS and EOS
        markers, which `[:, 1:-1]` drops.

    Raises:
        SeqvizError: If `delayed` is not a two-dimensional tensor, or has fewer than K − 1 columns.

    Example:
        >>> import torch
        >>> from seqviz import audio
        >>> audio.revert_delay_pattern(torch.tensor([[1, 2, 99], [98, 3, 4]])).tolist()
        [[1, 2], [3, 4]]
    """
    codebooks, width = _matrix_shape(delayed)
    if width < codebooks - 1:
        raise SeqvizError(
            f"{codebooks} delayed codebooks take at least {codebooks - 1} columns, not {width}. Give a whole clip."
        )
    return _view_without_delay(delayed.contiguous()).clone(memory_format=torch.contiguous_format)


def _view_without_delay(delayed: Tensor) -> Tensor:
    """Return a [K, T] view of a contiguous tensor. A row stride of `width + 1` starts row k at column k."""
    codebooks, width = delayed.shape
    return delayed.as_strided(size=(codebooks, width - codebooks + 1), stride=(width + 1, 1))


def _matrix_shape(codes: Tensor) -> tuple[int, int]:
    if not isinstance(codes, Tensor) or codes.ndim != 2 or not len(codes):
        raise SeqvizError("These are not one clip's codes. Give a tensor of shape [codebooks, frames].")
    return codes.shape[0], codes.shape[1]


def stream_width(codebooks: int, frames: int, options: Options) -> int:
    """Return the number of columns that `code_stream` gives for codes of this shape."""
    if options.disable_audio_codes_transform:
        return frames
    width = frames + 2  # the BOS and EOS markers
    if options.use_delay_pattern:
        width += codebooks - 1
    return width


def code_stream(codes: Tensor, options: Options) -> Tensor:
    if options.disable_audio_codes_transform:
        return codes
    bos_id, eos_id = options.audio_stream_bos_id, options.audio_stream_eos_id
    stream = _add_markers(codes, bos_id, eos_id)
    return apply_delay_pattern(stream, bos_id, eos_id) if options.use_delay_pattern else stream


def label_stream(codes: Tensor, options: Options) -> Tensor:
    """Return the labels of a stream that has markers. The loss is on the codes and on each codebook's first EOS."""
    labels = _add_markers(codes, IGNORE, options.audio_stream_eos_id)
    return apply_delay_pattern(labels, IGNORE, IGNORE) if options.use_delay_pattern else labels


def _add_markers(codes: Tensor, first_id: int, last_id: int) -> Tensor:
    column = (len(codes), 1)
    return torch.cat([codes.new_full(column, first_id), codes, codes.new_full(column, last_id)], dim=1)
