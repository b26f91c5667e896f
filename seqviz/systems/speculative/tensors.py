"""The outputs of the padding-removal operator, as tensors."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from seqviz.systems.speculative.offsets import FlatOffsets


@dataclass(frozen=True, eq=False)
class PaddingOffsets:
    """The result of `padding_offsets`: how a right-padded grid maps to one flat stream. All tensors are int32.

    Attributes:
        padding_offset: [tokens]. Add it to a token's index in the stream to get its index in the flattened grid.
        batch_id_per_token: [tokens]. The request that each token belongs to.
        cum_offsets_out: [requests]. The padding before each request.
        cu_seqlens_q: [requests + 1]. Where each request starts in the stream, and then the stream's length.
        cu_seqlens_k: The same values as `cu_seqlens_q`.

    Example:
        >>> from seqviz.padding import padding_offsets
        >>> padding_offsets([2, 3, 1], max_seq_len=4).batch_id_per_token.tolist()
        [0, 0, 1, 1, 1, 2]
    """

    padding_offset: Tensor
    batch_id_per_token: Tensor
    cum_offsets_out: Tensor
    cu_seqlens_q: Tensor
    cu_seqlens_k: Tensor


def offset_tensors(stream: FlatOffsets, device: torch.device) -> PaddingOffsets:
    """Build the operator's outputs on `device`. The stream's offsets must agree with its lengths."""
    int32 = partial(torch.tensor, dtype=torch.int32, device=device)
    request = torch.repeat_interleave(int32(stream.seq_lens), output_size=stream.token_num)
    padding_before = int32(stream.cum_offsets_out)
    return PaddingOffsets(
        padding_offset=padding_before[request],
        batch_id_per_token=request,
        cum_offsets_out=padding_before,
        cu_seqlens_q=int32(stream.cu_seqlens),
        cu_seqlens_k=int32(stream.cu_seqlens),
    )
