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
    """In the dataset's order. None is empty."""

    sample: Ints
    start: Ints  # within the sample
    length: Ints

    @classmethod
    def whole(cls, lengths: Ints, longest: int | None = None) -> "Pieces":
        """The samples that have tokens, and no more of them than `longest`."""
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
        """Those that are less than their samples."""
        return np.flatnonzero(self.length < dataset.lengths[self.sample])

    def prices(self, dataset: Dataset) -> Prices:
        return dataset.prices.cut(dataset.kind[self.sample], self.start, self.length)

    def priced(self, dataset: Dataset, column: Callable[[Prices], NDArray[Any]]) -> NDArray[Any]:
        """One column of `prices`, in a fraction of the time and memory."""
        values, cut = column(dataset.prices)[dataset.kind[self.sample]], self.cut(dataset)
        for part in np.array_split(cut, len(cut) // _PRICED_AT_ONCE + 1):
            values[part] = column(self[part].prices(dataset))
        return values


def fitted(lengths: Ints, budget: int, overflow: Overflow) -> Pieces:
    """Pieces of at most `budget` tokens."""
    if overflow == "drop":
        return Pieces.whole(lengths, budget)
    if overflow == "truncate":
        return Pieces.whole(np.minimum(lengths, budget))
    sample, part = _parts(-(-lengths // budget))
    return Pieces(sample, part * budget, np.minimum(lengths[sample] - part * budget, budget))


def wrapped(lengths: Ints, budget: int) -> tuple[Pieces, Ints]:
    """All tokens end to end, cut at every multiple of the budget; and each piece's pack."""
    edges = offsets(lengths)
    first_pack = edges[:-1] // budget
    sample, part = _parts(np.where(lengths > 0, (edges[1:] - 1) // budget + 1 - first_pack, 0))
    pack, origin = first_pack[sample] + part, edges[sample]
    start, stop = np.maximum(pack * budget, origin), np.minimum((pack + 1) * budget, edges[sample + 1])
    return Pieces(sample, start - origin, stop - start), pack


def _parts(counts: Ints) -> tuple[Ints, Ints]:
    limits.require_within(int(counts.sum() - np.count_nonzero(counts)), _MOST_CUTS, "cuts", "Use a larger budget.")
    return expand_runs(counts)
