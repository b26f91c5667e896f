"""What each context-parallel rank holds of a stream."""

from dataclasses import dataclass

import numpy as np

from seqviz.core.run_lengths import Ints
from seqviz.systems.cosmos.attention.buckets import Pair, padded_lengths, stream_blocks
from seqviz.systems.cosmos.attention.factored import Stream
from seqviz.systems.cosmos.attention.runtime import AttentionRuntime


@dataclass(frozen=True, eq=False)
class PaddedStream:
    """A stream padded at its end, and cut into equal slices for `ranks` context-parallel ranks."""

    name: str
    stream: Stream
    length: int  # with padding
    ranks: int

    @property
    def padding(self) -> int:
        return self.length - self.stream.size

    @property
    def rank_edges(self) -> Ints:
        return np.arange(self.ranks + 1) * (self.length // self.ranks)

    @property
    def real_rows(self) -> Ints:
        """The number of real tokens that each rank holds."""
        return np.diff(np.minimum(self.rank_edges, self.stream.size))

    @property
    def padding_rows(self) -> Ints:
        return np.diff(self.rank_edges) - self.real_rows


def padded_streams(
    runtime: AttentionRuntime, ranks: int, pad_for_cuda_graphs: bool, marks: Pair = (0, 0)
) -> tuple[PaddedStream, PaddedStream]:
    """Pad the causal and the full stream of a runtime, which must have streams."""
    assert runtime.streams
    causal, full = runtime.streams.causal, runtime.streams.full
    blocks = stream_blocks(runtime.release, runtime.query_block_size if runtime.implementation == "multiview" else None)
    paired = len(causal.start) == len(full.start)
    lengths = padded_lengths((causal.size, full.size), ranks, pad_for_cuda_graphs, marks, blocks, paired)
    return PaddedStream("causal", causal, lengths[0], ranks), PaddedStream("full", full, lengths[1], ranks)
