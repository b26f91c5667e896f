"""Context parallelism under any mask: which tokens each rank holds, and what their attention costs it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seqviz.core import limits
from seqviz.core.layout import Layout
from seqviz.core.masks import Mask
from seqviz.core.run_lengths import Ints, expand_runs, find_run, ints, runs_to_flags

CONTIGUOUS, ZIGZAG, PER_DOCUMENT = SCHEMES = ("contiguous", "zigzag", "per-document zigzag")
MOST_RANKS = 1024
# Each rank's keys are found with a pass over all tokens.
MOST_TOKENS_TIMES_RANKS = 2**28
# Schemes whose imbalances are within this factor count as level, and the one that moves fewer keys wins.
_TIE = 1.02


@dataclass(frozen=True, eq=False)
class Shards:
    """The batch cut into consecutive pieces, each of which is held by one rank."""

    ranks: int
    edges: Ints  # [pieces + 1]
    rank: Ints  # [pieces]
    padding: int  # the tokens to add so that every rank holds the same number

    def rank_of(self, tokens: Ints) -> Ints:
        return self.rank[find_run(self.edges[:-1], tokens)]

    def summed(self, by_piece: Ints) -> Ints:
        """Add up a value of each piece by rank."""
        total = np.zeros(self.ranks, dtype=np.int64)
        np.add.at(total, self.rank, by_piece)
        return total


def shards(layout: Layout, scheme: str, ranks: int) -> Shards:
    """Divide a batch among ranks.

    Each row (or each document, for PER_DOCUMENT) is padded at its end and cut into equal pieces. CONTIGUOUS gives each
    rank one piece. A zigzag gives it two, an early and a late one, which evens out the work under a causal mask: with
    three ranks, the pieces go to ranks `0 1 2 2 1 0`.
    """
    span_edges = layout.row_offsets
    if scheme == PER_DOCUMENT:
        span_edges = np.union1d(layout.documents.offsets, span_edges)
    span_lengths = np.diff(span_edges)
    pieces_per_span = ranks if scheme == CONTIGUOUS or ranks == 1 else 2 * ranks
    # Both divisions round up. Pieces that would hold only padding are left out.
    piece_size = np.maximum(-(-span_lengths // pieces_per_span), 1)
    piece_counts = -(-span_lengths // piece_size)
    limits.require_within(int(piece_counts.sum()), limits.SEGMENTS, "pieces on all ranks", "Use fewer ranks.")
    span, piece = expand_runs(piece_counts)
    start = span_edges[span] + piece * piece_size[span]
    rank = np.where(piece < ranks, piece, pieces_per_span - 1 - piece)
    padding = int((-span_lengths % pieces_per_span).sum())
    return Shards(ranks, np.append(start, layout.length), rank, padding)


@dataclass(frozen=True, eq=False)
class Load:
    """The work of one layer's attention. Each array has one value for each rank."""

    mask: Mask
    shards: Shards

    @cached_property
    def tokens(self) -> Ints:
        return self.shards.summed(np.diff(self.shards.edges))

    @cached_property
    def pairs(self) -> Ints:
        return self.shards.summed(self.mask.counts(self.shards.edges, ints([0, self.mask.length]))[:, 0])

    @cached_property
    def remote_keys(self) -> Ints | None:
        """How many keys a rank's queries see that other ranks hold. None if counting them would take too long."""
        shards, length = self.shards, self.mask.length
        if length * shards.ranks > MOST_TOKENS_TIMES_RANKS:
            return None

        def count(rank: int) -> int:
            pieces = np.flatnonzero(shards.rank == rank)
            if not len(pieces):
                return 0
            held = runs_to_flags(shards.edges[pieces], shards.edges[pieces + 1], length)
            return int(np.count_nonzero(self.mask.seen_by(held) & ~held))

        return ints([count(rank) for rank in range(shards.ranks)])

    @property
    def imbalance(self) -> float:
        """The pairs of the busiest rank, divided by the mean over the ranks."""
        return float(self.pairs.max() / self.pairs.mean()) if self.pairs.any() else 1.0


@dataclass(frozen=True)
class TotalLoad:
    """The load over all layers. Ranks wait for each other in every layer, so each layer's busiest rank counts."""

    imbalance: float
    remote_keys: int | None  # the most that any rank receives in a layer, summed over the layers

    @classmethod
    def of(cls, layers: Mapping[Load, int]) -> "TotalLoad":
        """`layers` gives how many layers have each load."""
        busiest = sum(int(load.pairs.max()) * count for load, count in layers.items())
        mean = sum(float(load.pairs.mean()) * count for load, count in layers.items())
        imbalance = busiest / mean if mean else 1.0
        remote_keys = 0
        for load, count in layers.items():
            if load.remote_keys is None:
                return cls(imbalance, None)
            remote_keys += int(load.remote_keys.max()) * count
        return cls(imbalance, remote_keys)


def best_scheme(totals: Mapping[str, TotalLoad]) -> str:
    """Name the best balanced scheme. Of those that are about level, take the one that moves the fewest keys."""
    least = min(total.imbalance for total in totals.values())
    level = {name: total for name, total in totals.items() if total.imbalance <= least * _TIE}
    return min(level, key=lambda name: (level[name].remote_keys or 0, level[name].imbalance))
