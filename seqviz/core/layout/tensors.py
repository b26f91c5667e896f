"""Per-token tensors from a layout's columns. Only per-segment and per-line values cross to the device."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqviz.core.layout.table import Layout, Tokens, as_array
from seqviz.core.run_lengths import Floats, Ints, expand_runs, ints, offsets

# Runs this long are written one by one, straight into the result. Shorter ones are expanded all at once.
_LONG = 4096


@dataclass(frozen=True, eq=False)
class Expander:
    """Methods take the numbers of segments, and give one value for each of their tokens.

    On the CPU the work is NumPy's: torch repeats through an index as long as the result, and its thread pool
    stalls in a busy data-loader process. Elsewhere the same expressions run on tensors.
    """

    layout: Layout
    device: torch.device

    def _placed(self, array: NDArray[Any]) -> Any:
        return array if self.device.type == "cpu" else torch.from_numpy(array).to(self.device)

    def _empty(self, like: NDArray[Any], length: int) -> Any:
        result = torch.empty(*like.shape[:-1], length, dtype=torch.from_numpy(like).dtype, device=self.device)
        return result.numpy() if self.device.type == "cpu" else result

    def _are_long(self, lengths: Ints) -> bool:
        return self.device.type == "cpu" and int(lengths.sum()) > _LONG * len(lengths)

    def _repeat(self, values: NDArray[Any], counts: Ints) -> Any:
        """Along the last axis."""
        if self._are_long(counts):
            result = self._empty(values, int(counts.sum()))
            for n, (start, stop) in enumerate(pairwise(offsets(counts).tolist())):
                result[..., start:stop] = values[..., n, None]
            return result
        if self.device.type == "cpu":
            return np.repeat(values, counts, axis=-1)
        return self._placed(values).repeat_interleave(self._placed(counts), dim=-1, output_size=int(counts.sum()))

    def _ramps(self, starts: Ints, lengths: Ints) -> Any:
        """Each start, then counting up by one for its length."""
        edges = offsets(lengths)
        if self._are_long(lengths):
            result, count = self._empty(starts, edges[-1]), np.arange(lengths.max())
            for first, (start, stop) in zip(starts.tolist(), pairwise(edges.tolist()), strict=True):
                np.add(count[: stop - start], first, out=result[start:stop])
            return result
        result = self._repeat(starts - edges[:-1], lengths)
        result += np.arange(len(result)) if self.device.type == "cpu" else torch.arange(len(result), device=self.device)
        return result

    def repeat(self, values: NDArray[Any], counts: Ints) -> Tensor:
        return torch.as_tensor(self._repeat(values, counts))

    def ramps(self, starts: Ints, lengths: Ints) -> Tensor:
        return torch.as_tensor(self._ramps(starts, lengths))

    def indexes(self, segments: Ints) -> Tensor:
        return self.ramps(self.layout.segments.start[segments], self.layout.segments.length[segments])

    def floats(self, column: Floats, segments: Ints) -> Tensor:
        return self.repeat(column[segments].astype(np.float32), self.layout.segments.length[segments])

    def ids(self, segments: Ints) -> Tensor:
        table = self.layout.segments
        used, which = np.unique(table.content[segments], return_inverse=True)
        contents = [self.layout.ids[each] for each in used.tolist()]
        arrays = [as_array(each) for each in contents if each is not None]
        places = self._ramps(offsets([len(each) for each in arrays])[which], table.length[segments])
        return torch.as_tensor(self._placed(np.concatenate([ints([]), *arrays]))[places])

    def positions(self) -> Tensor:
        """[position rows, N]."""
        layout, table = self.layout, self.layout.segments
        if layout.given_positions is not None:
            return torch.tensor(layout.given_positions, device=self.device)
        is_clip = (table.length >= _LONG) & (table.height * table.width > 1) & ~table.diagonal
        rest = np.flatnonzero(~is_clip)
        if not is_clip.any():
            return torch.as_tensor(self._by_line(rest))
        clips = np.flatnonzero(is_clip)
        frames = table.length[clips] // (table.height * table.width)[clips]
        clip, frame = expand_runs(frames)
        times = layout.times(clips[clip], (table.first // (table.height * table.width))[clips][clip] + frame)
        result = self._empty(np.empty((layout.position_rows, 0), times.dtype), layout.length)
        result[:, self._ramps(table.start[rest], table.length[rest])] = self._by_line(rest)
        space: dict[tuple[int, ...], Any] = {}
        placed = self._placed(times)
        for n, (first, last) in zip(clips.tolist(), pairwise(offsets(frames).tolist()), strict=True):
            block = result[:, table.start[n] : table.stop[n]].reshape(layout.position_rows, last - first, -1)
            block[0] = placed[first:last, None]
            if layout.position_rows == 3:
                key = height, width, corner = int(table.height[n]), int(table.width[n]), int(table.corner[n])
                if key not in space:
                    space[key] = self._placed(
                        (np.indices((height, width)).reshape(2, 1, -1) + corner).astype(times.dtype)
                    )
                block[1:] = space[key]
        return torch.as_tensor(result)

    def _by_line(self, segments: Ints) -> Any:
        """Along a line of patches only the width changes, so each line's first position is repeated."""
        layout, table = self.layout, self.layout.segments
        which, line = expand_runs((table.length // table.width)[segments])
        segment = segments[which]
        width = table.width[segment]
        frame, row = np.divmod((table.first // table.width)[segment] + line, table.height[segment])
        first = Tokens(table.start[segment] + line * width, segment, frame, row, np.zeros_like(row))
        result = self._repeat(layout.positions(first), width)
        if layout.position_rows == 3 and width.max(initial=1) > 1:
            result[2] += self._ramps(np.zeros_like(width), width)
        return result
