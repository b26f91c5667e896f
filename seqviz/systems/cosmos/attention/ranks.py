"""What each context-parallel rank holds of a stream."""

from dataclasses import dataclass

import numpy as np

from seqviz.runs import Ints
from seqviz.systems.cosmos.attention.buckets import padded_length
from seqviz.systems.cosmos.attention.factored import Stream


@dataclass(frozen=True, eq=False)
class PaddedStream:
    name: str
    stream: Stream
    length: int  # with padding
    ranks: int

    @classmethod
    def of(cls, name: str, stream: Stream, ranks: int, pad_for_cuda_graphs: bool, mark: int = 0) -> "PaddedStream":
        return cls(name, stream, padded_length(stream.size, ranks, pad_for_cuda_graphs, mark), ranks)

    @property
    def padding(self) -> int:
        return self.length - self.stream.size

    @property
    def rank_edges(self) -> Ints:
        return np.arange(self.ranks + 1) * (self.length // self.ranks)

    @property
    def real_rows(self) -> Ints:
        """Per rank."""
        return np.diff(np.minimum(self.rank_edges, self.stream.size))

    @property
    def padding_rows(self) -> Ints:
        return np.diff(self.rank_edges) - self.real_rows
