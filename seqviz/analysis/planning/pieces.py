"""The runs of tokens that are placed in packs: whole samples, unless they are cut."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqviz.analysis.planning.dataset import Dataset
from seqviz.analysis.planning.prices import Prices
from seqviz.analysis.planning.settings import Overflow
from seqviz.core import limits
from seqviz.core.run_lengths import Bools, Ints, expand_runs, offsets

_MOST_CUTS = 10_000_000
_PRICED_AT_ONCE = 500_000


@dataclass(frozen=True, eq=False)
class Pieces:
    """Runs of samples' tokens, in the dataset's order. No piece is empty."""

    sample: Ints
    start: Ints  # within the sample
    length: Ints

    @classmethod
    def whole(cls, lengths: Ints, longest: int | None = None) -> "Pieces":
        """Make one piece of each sample, leaving out those that are empty or longer than `longest`."""
        kept = lengths > 0
        if longest:
            kept &= lengths <= longest
        sample = np.flatnonzero(kept)
        return cls(sample, np.zeros(len(sample), dtype=np.int64), lengths if kept.all() else lengths[sample])

    def __len__(self) -> int:
        return len(self.sample)

    def __getitem__(self, which: Ints | Bools) -> "Pieces":
        return Pieces(self.sample[which], self.start[which], self.length[which])

    def cut(self, dataset: Dataset) -> Ints:
        """Find the indexes of the pieces that are only a part of their sample."""
        return np.flatnonzero(self.length < dataset.lengths[self.sample])

    def prices(self, dataset: Dataset) -> Prices:
        return dataset.prices.cut(dataset.kind[self.sample], self.start, self.length)

    def priced(self, dataset: Dataset, column: Callable[[Prices], NDArray[Any]]) -> NDArray[Any]:
        """Compute `column(self.prices(dataset))` with less time and memory, by pricing only the cut pieces anew."""
        values, cut = column(dataset.prices)[dataset.kind[self.sample]], self.cut(dataset)
        for part in np.array_split(cut, len(cut) // _PRICED_AT_ONCE + 1):
            values[part] = column(self[part].prices(dataset))
        return values


def fitted(lengths: Ints, budget: int, overflow: Overflow) -> Pieces:
    """Make pieces of at most `budget` tokens, by dropping, truncating or splitting the longer samples."""
    if overflow == "drop":
        return Pieces.whole(lengths, budget)
    if overflow == "truncate":
        return Pieces.whole(np.minimum(lengths, budget))
    sample, part = _parts(-(-lengths // budget))
    return Pieces(sample, part * budget, np.minimum(lengths[sample] - part * budget, budget))


def wrapped(lengths: Ints, budget: int) -> tuple[Pieces, Ints]:
    """Concatenate all samples and cut at every multiple of the budget. Returns the pieces and the pack of each.

    With a budget of 4, the lengths `[3, 3]` give pieces of `[3, 1, 2]` tokens in packs `[0, 0, 1]`.
    """
    edges = offsets(lengths)
    first_pack = edges[:-1] // budget
    last_pack = (edges[1:] - 1) // budget
    sample, part = _parts(np.where(lengths > 0, last_pack + 1 - first_pack, 0))
    pack = first_pack[sample] + part
    sample_start = edges[sample]
    start = np.maximum(pack * budget, sample_start)
    stop = np.minimum((pack + 1) * budget, edges[sample + 1])
    return Pieces(sample, start - sample_start, stop - start), pack


def _parts(counts: Ints) -> tuple[Ints, Ints]:
    """From the number of pieces of each sample, list every piece's sample and its number within that sample."""
    limits.require_within(int(counts.sum() - np.count_nonzero(counts)), _MOST_CUTS, "cuts", "Use a larger budget.")
    return expand_runs(counts)
