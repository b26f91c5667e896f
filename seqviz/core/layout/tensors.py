"""Expanding a layout into the tensors that a model takes, with one value for each token.

The expansion happens on the target device. Only values for each segment, or each line of patches, are copied to it.
"""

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
    """Makes per-token tensors. Most methods take indexes of segments, and give a value for each of their tokens.

    On the CPU, NumPy does the work: torch repeats through an index as long as the result, and its thread pool
    stalls in a busy data-loader process. On other devices, the same expressions run on tensors.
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
        """Repeat each value along the last axis as often as `counts` says."""
        if self._are_long(counts):
            result = self._empty(values, int(counts.sum()))
            for run, (start, stop) in enumerate(pairwise(offsets(counts).tolist())):
                result[..., start:stop] = values[..., run, None]
            return result
        if self.device.type == "cpu":
            return np.repeat(values, counts, axis=-1)
        return self._placed(values).repeat_interleave(self._placed(counts), dim=-1, output_size=int(counts.sum()))

    def _ramps(self, starts: Ints, lengths: Ints) -> Any:
        """Count up from each start: the starts `[5, 0]` with the lengths `[2, 3]` give `[5, 6, 0, 1, 2]`."""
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
        """Return the index in the batch of every token of these segments."""
        return self.ramps(self.layout.segments.start[segments], self.layout.segments.length[segments])

    def floats(self, column: Floats, segments: Ints) -> Tensor:
        """Give every token of these segments its segment's value in `column`, as float32."""
        return self.repeat(column[segments].astype(np.float32), self.layout.segments.length[segments])

    def ids(self, segments: Ints) -> Tensor:
        """Return the token ids of these segments, all of which must have ids."""
        table = self.layout.segments
        # Repeated samples share their ids, so each distinct list is converted and copied to the device once.
        used, which = np.unique(table.content[segments], return_inverse=True)
        contents = [self.layout.ids[content] for content in used.tolist()]
        arrays = [as_array(ids) for ids in contents if ids is not None]
        places = self._ramps(offsets([len(array) for array in arrays])[which], table.length[segments])
        return torch.as_tensor(self._placed(np.concatenate([ints([]), *arrays]))[places])

    def positions(self) -> Tensor:
        """Return the position ids of the whole layout, as [position rows, N]."""
        layout, table = self.layout, self.layout.segments
        if layout.given_positions is not None:
            return torch.tensor(layout.given_positions, device=self.device)
        frame_size = table.height * table.width
        is_clip = (table.length >= _LONG) & (frame_size > 1) & ~table.diagonal
        rest = np.flatnonzero(~is_clip)
        if not is_clip.any():
            return torch.as_tensor(self._by_line(rest))

        # A long clip is quicker to fill by broadcasting: one time for each frame, and one grid for all of its frames.
        clips = np.flatnonzero(is_clip)
        frame_counts = table.length[clips] // frame_size[clips]
        clip, frame = expand_runs(frame_counts)
        times = layout.times(clips[clip], (table.first // frame_size)[clips][clip] + frame)
        result = self._empty(np.empty((layout.position_rows, 0), times.dtype), layout.length)
        result[:, self._ramps(table.start[rest], table.length[rest])] = self._by_line(rest)
        grids: dict[tuple[int, ...], Any] = {}
        device_times = self._placed(times)
        for segment, (first, stop) in zip(clips.tolist(), pairwise(offsets(frame_counts).tolist()), strict=True):
            tokens = result[:, table.start[segment] : table.stop[segment]]
            by_frame = tokens.reshape(layout.position_rows, stop - first, -1)  # a view: [rows, frames, height × width]
            by_frame[0] = device_times[first:stop, None]
            if layout.position_rows == 3:
                height, width, corner = (
                    int(table.height[segment]),
                    int(table.width[segment]),
                    int(table.corner[segment]),
                )
                if (height, width, corner) not in grids:
                    grid = np.indices((height, width)).reshape(2, 1, -1) + corner
                    grids[height, width, corner] = self._placed(grid.astype(times.dtype))
                by_frame[1:] = grids[height, width, corner]
        return torch.as_tensor(result)

    def _by_line(self, segments: Ints) -> Any:
        """Compute these segments' positions once for each line of patches, along which only the column changes."""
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
