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
# Schemes whose busiest ranks are this close are told apart by the keys that they send.
_TIE = 1.02


@dataclass(frozen=True, eq=False)
class Shards:
    """Pieces that cover the batch in order, each with its rank."""

    ranks: int
    edges: Ints
    rank: Ints
    padding: int  # the slots to add, so that every rank holds as many

    def rank_of(self, tokens: Ints) -> Ints:
        return self.rank[find_run(self.edges[:-1], tokens)]

    def summed(self, by_piece: Ints) -> Ints:
        total = np.zeros(self.ranks, dtype=np.int64)
        np.add.at(total, self.rank, by_piece)
        return total


def shards(layout: Layout, scheme: str, ranks: int) -> Shards:
    """Each row, or each document, is padded at its end and cut into equal pieces: one for each rank, or in a zigzag
    two, so that rank r holds the r-th from the front and the r-th from the back.
    """
    edges = np.union1d(layout.documents.offsets, layout.row_offsets) if scheme == PER_DOCUMENT else layout.row_offsets
    lens, pieces = np.diff(edges), ranks if scheme == CONTIGUOUS or ranks == 1 else 2 * ranks
    size = np.maximum(-(-lens // pieces), 1)
    counts = -(-lens // size)
    limits.require_within(int(counts.sum()), limits.SEGMENTS, "pieces on all ranks", "Use fewer ranks.")
    span, place = expand_runs(counts)
    start = edges[span] + place * size[span]
    rank = np.where(place < ranks, place, pieces - 1 - place)
    return Shards(ranks, np.append(start, layout.length), rank, int((-lens % pieces).sum()))


@dataclass(frozen=True, eq=False)
class Load:
    """One layer's attention, rank by rank."""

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
        """The keys that a rank's queries see and that other ranks hold. None past the limit."""
        shards, length = self.shards, self.mask.length
        if length * shards.ranks > MOST_TOKENS_TIMES_RANKS:
            return None

        def of_rank(own: Ints) -> int:
            held = runs_to_flags(shards.edges[own], shards.edges[own + 1], length)
            return int(np.count_nonzero(self.mask.seen_by(held) & ~held)) if len(own) else 0

        return ints([of_rank(np.flatnonzero(shards.rank == rank)) for rank in range(shards.ranks)])

    @property
    def imbalance(self) -> float:
        """The busiest rank's pairs over the mean."""
        return float(self.pairs.max() / self.pairs.mean()) if self.pairs.any() else 1.0


@dataclass(frozen=True)
class Total:
    """Over all layers. Ranks wait for each other in every layer, so each layer counts with its own busiest rank."""

    imbalance: float
    remote_keys: int | None  # that the rank which needs most of them receives

    @classmethod
    def of(cls, layers: Mapping[Load, int]) -> "Total":
        """`layers` gives how many layers have each load."""
        busiest = sum(int(load.pairs.max()) * count for load, count in layers.items())
        mean = sum(float(load.pairs.mean()) * count for load, count in layers.items())
        keys = [None if load.remote_keys is None else int(load.remote_keys.max()) * n for load, n in layers.items()]
        return cls(busiest / mean if mean else 1.0, None if None in keys else sum(each or 0 for each in keys))


def best(totals: Mapping[str, Total]) -> str:
    """The scheme whose busiest rank has least to do; of those that are about level, the one that moves fewest keys."""
    least = min(total.imbalance for total in totals.values())
    level = {name: total for name, total in totals.items() if total.imbalance <= least * _TIE}
    return min(level, key=lambda name: (level[name].remote_keys or 0, level[name].imbalance))
