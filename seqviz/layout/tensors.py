"""Per-token tensors from a layout's columns. Only per-segment and per-line values cross to the device."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqviz.layout.table import Layout, Tokens, as_array
from seqviz.runs import Floats, Ints, ints, offsets, spread


@dataclass(frozen=True, eq=False)
class Expander:
    """Methods take the numbers of segments, and give one value for each of their tokens."""

    layout: Layout
    device: torch.device

    @cached_property
    def _count(self) -> Tensor:
        return torch.arange(self.layout.length, device=self.device)

    def repeat(self, values: NDArray[Any], counts: Ints) -> Tensor:
        """Along the last axis."""
        if self.device.type == "cpu":
            # Several times faster than torch's, which gathers through an index as long as the result.
            return torch.from_numpy(np.repeat(values, counts, axis=-1))
        moved, times = (torch.from_numpy(array).to(self.device) for array in (values, counts))
        return moved.repeat_interleave(times, dim=-1, output_size=int(counts.sum()))

    def ramps(self, starts: Ints, lengths: Ints) -> Tensor:
        """Each start, then counting up by one for its length."""
        result = self.repeat(starts - offsets(lengths)[:-1], lengths)
        return result.add_(self._count[: len(result)])

    def indexes(self, segments: Ints) -> Tensor:
        return self.ramps(self.layout.segments.start[segments], self.layout.segments.length[segments])

    def floats(self, column: Floats, segments: Ints) -> Tensor:
        return self.repeat(column[segments].astype(np.float32), self.layout.segments.length[segments])

    def ids(self, segments: Ints) -> Tensor:
        used, which = np.unique(self.layout.segments.content[segments], return_inverse=True)
        contents = [self.layout.ids[each] for each in used.tolist()]
        arrays = [ints([]), *(as_array(each) for each in contents if each is not None)]
        starts = offsets([len(each) for each in arrays[1:]])[which]
        joined = torch.from_numpy(np.concatenate(arrays)).to(self.device)
        return joined[self.ramps(starts, self.layout.segments.length[segments])]

    def positions(self) -> Tensor:
        """[position rows, N]. Along a line of patches only the width changes, so lines are repeated."""
        layout, table = self.layout, self.layout.segments
        if layout.given_positions is not None:
            return torch.tensor(layout.given_positions, device=self.device)
        segment, line = spread(table.length // table.width)
        width = table.width[segment]
        start = table.start[segment] + line * width
        frame, row = np.divmod((table.first // table.width)[segment] + line, table.height[segment])
        result = self.repeat(layout.positions(Tokens(start, segment, frame, row, np.zeros_like(row))), width)
        if layout.position_rows == 3:
            result[2] += self.ramps(np.zeros_like(width), width)
        return result
