"""Where a padded grid's tokens land in the flat stream, one run for each request."""

import heapq
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from seqviz.core.run_lengths import Ints, find_run, ints, offsets, run_starts

HOLE = -1


@dataclass(frozen=True, eq=False)
class FlatOffsets:
    """The operator's inputs. `cum_offsets` and `token_num` may be a caller's, and wrong."""

    max_seq_len: int
    seq_lens: Ints
    cum_offsets: Ints  # padding up to and including each request
    token_num: int

    @classmethod
    def derived(cls, seq_lens: Ints, max_seq_len: int) -> "FlatOffsets":
        return cls(max_seq_len, seq_lens, np.cumsum(max_seq_len - seq_lens), int(seq_lens.sum()))

    @property
    def cum_offsets_out(self) -> Ints:
        """Padding before each request."""
        return np.append(0, self.cum_offsets[:-1])

    @property
    def cu_seqlens(self) -> Ints:
        return np.arange(len(self.seq_lens) + 1) * self.max_seq_len - np.append(0, self.cum_offsets)

    @cached_property
    def starts(self) -> Ints:
        """Where each request's first token is written; perhaps outside the stream."""
        return self.cu_seqlens[:-1]

    @cached_property
    def owners(self) -> tuple[Ints, Ints]:
        """The edges of runs that cover the stream, and the request that wrote each last, or HOLE."""
        starts, stops = (ends.clip(0, self.token_num) for ends in (self.starts, self.starts + self.seq_lens))
        edges = np.unique(np.concatenate([starts, stops, [0, self.token_num]]))
        if (starts[1:] >= stops[:-1]).all():
            latest = find_run(starts, edges[:-1])
            owners = np.where((latest >= 0) & (edges[:-1] < stops[latest]), latest, HOLE)
        else:
            owners = ints(_last_writers(starts.tolist(), stops.tolist(), edges.tolist()))
        first = run_starts(owners)
        return np.append(edges[first], self.token_num), owners[first]

    @cached_property
    def holes(self) -> tuple[Ints, Ints]:
        """Starts and stops of the slots that nothing writes. They keep their zeros, and so pass for request 0."""
        edges, owners = self.owners
        return edges[:-1][owners == HOLE], edges[1:][owners == HOLE]

    @property
    def hole_count(self) -> int:
        return int((self.holes[1] - self.holes[0]).sum())

    @property
    def lost_count(self) -> int:
        """Tokens that fall outside the stream, or that a later request overwrites."""
        return int(self.seq_lens.sum()) - (self.token_num - self.hole_count)

    def kept(self, request: int) -> tuple[Ints, Ints]:
        """Starts and stops of the stream's slots that end up holding this request's tokens."""
        edges, owners = self.owners
        return edges[:-1][owners == request], edges[1:][owners == request]

    def first_difference(self) -> tuple[str, int] | None:
        """The first value that the lengths contradict, in words; and the first token that this misplaces."""
        right = FlatOffsets.derived(self.seq_lens, self.max_seq_len)
        if len(wrong := np.flatnonzero(self.cum_offsets != right.cum_offsets)):
            b = int(wrong[0])
            words = f"cum_offsets[{b}] is {self.cum_offsets[b]:,}, but the lengths give {right.cum_offsets[b]:,}"
            return words, int(offsets(self.seq_lens)[b + 1])
        if self.token_num != right.token_num:
            words = f"token_num is {self.token_num:,}, but the lengths sum to {right.token_num:,}"
            return words, min(self.token_num, right.token_num)
        return None


def _last_writers(starts: list[int], stops: list[int], edges: list[int]) -> list[int]:
    """A sweep along the stream, with the requests that cover the place in a heap, the latest on top."""
    waiting = sorted(range(len(starts)), key=starts.__getitem__, reverse=True)
    covering: list[int] = []
    writers = []
    for edge, _ in pairwise(edges):
        while waiting and starts[waiting[-1]] <= edge:
            heapq.heappush(covering, -waiting.pop())
        while covering and stops[-covering[0]] <= edge:
            heapq.heappop(covering)
        writers.append(-covering[0] if covering else HOLE)
    return writers
