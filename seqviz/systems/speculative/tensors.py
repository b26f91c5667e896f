"""The offsets of a flat stream, as tensors."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from seqviz.systems.speculative.offsets import FlatOffsets


@dataclass(frozen=True, eq=False)
class PaddingOffsets:
    """How a right-padded grid collapses into one stream. All are int32."""

    padding_offset: Tensor  # [tokens]; a token's index plus this is its flat place in the grid
    batch_id_per_token: Tensor  # [tokens]
    cum_offsets_out: Tensor  # [requests]; padding before each request
    cu_seqlens_q: Tensor  # [requests + 1]
    cu_seqlens_k: Tensor


def offset_tensors(stream: FlatOffsets, device: torch.device) -> PaddingOffsets:
    """Of a stream whose offsets agree with its lengths."""
    int32 = partial(torch.tensor, dtype=torch.int32, device=device)
    request = torch.repeat_interleave(int32(stream.seq_lens), output_size=stream.token_num)
    before = int32(stream.cum_offsets_out)
    return PaddingOffsets(before[request], request, before, int32(stream.cu_seqlens), int32(stream.cu_seqlens))
