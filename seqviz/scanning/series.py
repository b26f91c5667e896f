"""Sums by step and rank, in a size that does not grow with the run."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
from pydantic import Field

from seqviz.core.run_lengths import Floats

BINS = 512
Total = Annotated[int, Field(ge=0, le=2**120)]
Number = Annotated[int, Field(ge=0, le=2**53)]
_Bins = Annotated[list[Total], Field(min_length=BINS, max_length=BINS)]


@dataclass
class Series:
    """For each rank and each named count, its sums in `BINS` bins over the steps.

    A bin holds 2**`scale` steps: one while the run has at most 512 steps, two up to 1,024, and so on. The sums are
    whole numbers, so the order in which they are added does not matter.
    """

    scale: Annotated[int, Field(ge=0, le=50)] = 0
    ranks: dict[Number, dict[str, _Bins]] = field(default_factory=dict)

    @property
    def width(self) -> int:
        return 1 << self.scale

    def add(self, step: int, rank: int, sums: Mapping[str, int]) -> None:
        self._widen((step // BINS).bit_length())
        for name, value in sums.items():
            if value:
                self._bins(rank, name)[step >> self.scale] += value

    def absorb(self, other: "Series") -> None:
        """Add another series to this one."""
        self._widen(other.scale)
        for rank, columns in other.ranks.items():
            for name, values in columns.items():
                bins = self._bins(rank, name)
                for index, value in enumerate(values):
                    bins[index >> (self.scale - other.scale)] += value

    def remove(self, name: str) -> int:
        """Take one count out, and return its total."""
        return sum(sum(columns.pop(name, ())) for columns in self.ranks.values())

    def totals(self, rank: int | None = None) -> Counter[str]:
        """Each count summed over all steps, for one rank or for all."""
        totals: Counter[str] = Counter()
        for columns in self._of(rank):
            totals.update({name: sum(values) for name, values in columns.items()})
        return totals

    def by_step(self, name: str, rank: int | None = None) -> Floats:
        """One count in each bin, for one rank or for all."""
        bins = [columns[name] for columns in self._of(rank) if name in columns]
        return np.array(bins, dtype=np.float64).reshape(-1, BINS).sum(axis=0)

    def _of(self, rank: int | None) -> list[dict[str, list[int]]]:
        if rank is None:
            return list(self.ranks.values())
        return [self.ranks[rank]] if rank in self.ranks else []

    def _bins(self, rank: int, name: str) -> list[int]:
        columns = self.ranks.setdefault(rank, {})
        if name not in columns:
            columns[name] = [0] * BINS
        return columns[name]

    def _widen(self, scale: int) -> None:
        """Join neighbouring bins until each holds 2**`scale` steps."""
        if scale > self.scale:
            wider = Series(scale)
            wider.absorb(self)
            self.scale, self.ranks = scale, wider.ranks
