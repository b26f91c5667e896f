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
    """A bin holds 2**`scale` steps, the fewest that fit the run. Whole numbers, so that the order of adding is moot."""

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
        self._widen(other.scale)
        for rank, columns in other.ranks.items():
            for name, values in columns.items():
                own = self._bins(rank, name)
                for place, value in enumerate(values):
                    own[place >> (self.scale - other.scale)] += value

    def totals(self, rank: int | None = None) -> Counter[str]:
        totals: Counter[str] = Counter()
        for columns in self._of(rank):
            totals.update({name: sum(values) for name, values in columns.items()})
        return totals

    def by_step(self, name: str, rank: int | None = None) -> Floats:
        bins = [columns[name] for columns in self._of(rank) if name in columns]
        return np.array(bins, dtype=np.float64).reshape(-1, BINS).sum(axis=0)

    def _of(self, rank: int | None) -> list[dict[str, list[int]]]:
        return [columns for own, columns in self.ranks.items() if rank in (None, own)]

    def _bins(self, rank: int, name: str) -> list[int]:
        columns = self.ranks.setdefault(rank, {})
        return columns.get(name) or columns.setdefault(name, [0] * BINS)

    def _widen(self, scale: int) -> None:
        if scale > self.scale:
            wider = Series(scale)
            wider.absorb(self)
            self.scale, self.ranks = scale, wider.ranks
