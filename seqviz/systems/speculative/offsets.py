"""Work out where the tokens of a padded grid land in the flat stream.

With `max_seq_len` 4 and `seq_lens` [2, 3, 1]:

    grid   a a . .      cum_offsets       [2, 3, 6]       padding up to the end of each row
           b b b .      cum_offsets_out   [0, 2, 3]       padding before each row
           c . . .      cu_seqlens        [0, 2, 5, 6]
    stream a a b b b c

The operator writes request i at `i * max_seq_len - cum_offsets_out[i]`, and checks nothing. With wrong offsets,
requests overwrite each other or fall outside the stream, and some slots are never written. We call those holes.
"""

import heapq
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seqviz.core.run_lengths import Ints, find_run, ints, offsets, run_starts

HOLE = -1  # the owner of a slot that no request writes


@dataclass(frozen=True, eq=False)
class FlatOffsets:
    """The operator's inputs, and what it would do with them. `cum_offsets` and `token_num` may be wrong."""

    max_seq_len: int
    seq_lens: Ints  # [requests]; the live tokens in each row
    cum_offsets: Ints  # [requests]; the padding up to and including each request
    token_num: int  # the length of the stream

    @classmethod
    def derived(cls, seq_lens: Ints, max_seq_len: int) -> "FlatOffsets":
        """Compute the correct offsets for these lengths."""
        return cls(max_seq_len, seq_lens, np.cumsum(max_seq_len - seq_lens), int(seq_lens.sum()))

    @property
    def cum_offsets_out(self) -> Ints:
        """The padding before each request."""
        return np.append(0, self.cum_offsets[:-1])

    @property
    def cu_seqlens(self) -> Ints:
        return np.arange(len(self.seq_lens) + 1) * self.max_seq_len - np.append(0, self.cum_offsets)

    @cached_property
    def starts(self) -> Ints:
        """The slot to which each request's first token is written. Wrong offsets can put it outside the stream."""
        return self.cu_seqlens[:-1]

    @cached_property
    def owners(self) -> tuple[Ints, Ints]:
        """Divide the stream into runs of slots with one owner: the last request to write them, or `HOLE`.

        Returns the runs' edges, [runs + 1], and their owners, [runs].
        """
        starts = self.starts.clip(0, self.token_num)
        stops = (self.starts + self.seq_lens).clip(0, self.token_num)
        edges = np.unique(np.concatenate([starts, stops, [0, self.token_num]]))
        if (starts[1:] >= stops[:-1]).all():
            # The requests are in order and do not overlap, so only the last one to start can cover a run.
            latest = find_run(starts, edges[:-1])
            owners = np.where((latest >= 0) & (edges[:-1] < stops[latest]), latest, HOLE)
        else:
            owners = ints(_last_writers(starts.tolist(), stops.tolist(), edges.tolist()))
        owner_changes = run_starts(owners)
        return np.append(edges[owner_changes], self.token_num), owners[owner_changes]

    @cached_property
    def holes(self) -> tuple[Ints, Ints]:
        """The starts and stops of the runs that nothing writes. They stay zero, so they look like request 0's."""
        edges, owners = self.owners
        return edges[:-1][owners == HOLE], edges[1:][owners == HOLE]

    @property
    def hole_count(self) -> int:
        starts, stops = self.holes
        return int((stops - starts).sum())

    @property
    def lost_count(self) -> int:
        """The number of tokens that fall outside the stream, or that a later request overwrites."""
        return int(self.seq_lens.sum()) - (self.token_num - self.hole_count)

    def kept(self, request: int) -> tuple[Ints, Ints]:
        """Return the starts and stops of the runs of slots that end up holding this request's tokens."""
        edges, owners = self.owners
        return edges[:-1][owners == request], edges[1:][owners == request]

    def first_difference(self) -> tuple[str, int] | None:
        """Find the first value that contradicts the lengths, if any does.

        Returns a description of it for the user, and the first token that it misplaces.
        """
        correct = FlatOffsets.derived(self.seq_lens, self.max_seq_len)
        wrong = np.flatnonzero(self.cum_offsets != correct.cum_offsets)
        if len(wrong):
            request = int(wrong[0])
            given, expected = self.cum_offsets[request], correct.cum_offsets[request]
            # A request's offset decides where the next request is written.
            first_misplaced = int(offsets(self.seq_lens)[request + 1])
            return f"cum_offsets[{request}] is {given:,}, but the lengths give {expected:,}", first_misplaced
        if self.token_num != correct.token_num:
            description = f"token_num is {self.token_num:,}, but the lengths sum to {correct.token_num:,}"
            return description, min(self.token_num, correct.token_num)
        return None


def _last_writers(starts: list[int], stops: list[int], edges: list[int]) -> list[int]:
    """Find the highest-numbered request that covers each run between `edges`, by sweeping along the stream."""
    waiting = sorted(range(len(starts)), key=starts.__getitem__, reverse=True)
    covering: list[int] = []  # a heap of negated request numbers, so that the highest is on top
    writers = []
    for edge in edges[:-1]:
        while waiting and starts[waiting[-1]] <= edge:
            heapq.heappush(covering, -waiting.pop())
        while covering and stops[-covering[0]] <= edge:
            heapq.heappop(covering)
        writers.append(-covering[0] if covering else HOLE)
    return writers
