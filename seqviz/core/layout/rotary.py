"""From positions to rotary angles."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqviz.core.run_lengths import Floats, Ints

AXES = ("time", "height", "width")


@dataclass(frozen=True)
class Rotary:
    head_dim: int
    theta: float
    sections: tuple[int, int, int]
    interleaved: bool

    def frequencies(self) -> Floats:
        return self.theta ** (-2 * np.arange(self.head_dim // 2) / self.head_dim)

    def rows(self) -> Ints:
        """The position row that each frequency reads: 0 time, 1 height, 2 width."""
        j = np.arange(self.head_dim // 2)
        time, height, width = self.sections
        if self.interleaved:
            return ((j % 3 == 1) & (j < 3 * height)) + 2 * ((j % 3 == 2) & (j < 3 * width))
        return (j >= time).astype(np.int64) + (j >= time + height)

    def angles(self, positions: NDArray[Any]) -> Floats:
        """[rows, N] positions give [N, head_dim / 2] radians. One row feeds every frequency."""
        rows = self.rows() if len(positions) == 3 else np.zeros(self.head_dim // 2, dtype=np.int64)
        return positions[rows].T.astype(np.float64) * self.frequencies()
