"""The angles by which rotary position embeddings (RoPE and mRoPE) turn a token's queries and keys."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqviz.core.run_lengths import Floats, Ints

AXES = ("time", "height", "width")


def axis_names(count: int) -> tuple[str, ...]:
    """Name the rows of positions that have this many axes. Past three, models agree on no order."""
    usual = {1: ("position",), 2: AXES[1:], 3: AXES}
    return usual.get(count) or tuple(f"axis {number}" for number in range(count))


@dataclass(frozen=True)
class Rotary:
    """A model's rotary settings.

    Attributes:
        head_dim: The size of an attention head. It has half as many frequencies.
        theta: The base of the frequencies, `rope_theta` in transformers.
        sections: How many frequencies read the time, the height and the width: `mrope_section`.
        interleaved: Whether the three axes take turns among the frequencies. Otherwise each has one run of them.
    """

    head_dim: int
    theta: float
    sections: tuple[int, int, int]
    interleaved: bool

    def frequencies(self) -> Floats:
        return self.theta ** (-2 * np.arange(self.head_dim // 2) / self.head_dim)

    def rows(self) -> Ints:
        """Return the position row that each frequency reads: 0 for time, 1 for height and 2 for width."""
        frequency = np.arange(self.head_dim // 2)
        time, height, width = self.sections
        rows = np.zeros(len(frequency), dtype=np.int64)
        if self.interleaved:
            rows[(frequency % 3 == 1) & (frequency < 3 * height)] = 1
            rows[(frequency % 3 == 2) & (frequency < 3 * width)] = 2
        else:
            rows[frequency >= time] = 1
            rows[frequency >= time + height] = 2
        return rows

    def angles(self, positions: NDArray[Any]) -> Floats:
        """[rows, N] positions give [N, head_dim / 2] radians. One row feeds every frequency."""
        rows = self.rows() if len(positions) == 3 else np.zeros(self.head_dim // 2, dtype=np.int64)
        return positions[rows].T.astype(np.float64) * self.frequencies()
