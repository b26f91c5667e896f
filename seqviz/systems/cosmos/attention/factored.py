"""The masks of `two_way` and `three_way` attention.

Both factor a pack into two streams: all its causal splits end to end, and all its full splits end to end. The n-th
full split is paired with the n-th sample (`two_way`) or the n-th causal split (`three_way`), wherever that lies.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Mode
from seqviz.core.masks import Blocks, Reason
from seqviz.core.masks.algebra import move_tokens
from seqviz.core.run_lengths import Ints, expand_runs, ints, offsets
from seqviz.systems.cosmos.attention.neighbourhoods import GridShape, Windows


@dataclass(frozen=True, eq=False)
class Stream:
    """The splits of one mode, empty ones included. `start` counts in the pack, and `offsets` within the stream."""

    start: Ints
    length: Ints

    @property
    def stop(self) -> Ints:
        return self.start + self.length

    @cached_property
    def offsets(self) -> Ints:
        return offsets(self.length)

    @property
    def size(self) -> int:
        return int(self.offsets[-1])


@dataclass(frozen=True, eq=False)
class Streams:
    """A pack factored into its causal (text) stream and its full (generation) stream."""

    sample_offsets: Ints
    causal: Stream
    full: Stream

    @classmethod
    def of(cls, sample_lens: Ints, split_lens: Ints, modes: Ints) -> "Streams":
        if not np.isin(modes, (Mode.CAUSAL, Mode.FULL)).all():
            raise SeqvizError("A factored pack has no stream for noise splits, and would lose them. Use flex.")
        start = offsets(split_lens)[:-1]
        causal, full = (Stream(start[modes == mode], split_lens[modes == mode]) for mode in (Mode.CAUSAL, Mode.FULL))
        return cls(offsets(sample_lens), causal, full)

    def require_pairs(self, implementation: str) -> None:
        """Raise unless both streams have tokens, and every full split has a partner."""
        for name, stream in (("causal (text)", self.causal), ("full (generation)", self.full)):
            if not stream.size:
                raise SeqvizError(f"{implementation} attention needs {name} tokens, and there are none. Use flex.")
        if implementation == "two_way":
            partner, count = "sample", len(self.sample_offsets) - 1
        else:
            partner, count = "causal split", len(self.causal.start)
        if count != len(self.full.start):
            raise SeqvizError(
                f"{implementation} attention pairs each full split with a {partner}, but there are "
                f"{len(self.full.start)} and {count}. Give each sample one causal and one full split, or use flex."
            )

    def irregular_samples(self) -> Ints:
        """Return the samples that are not one causal split followed by one full split."""
        edges = self.sample_offsets
        count = min(len(edges) - 1, len(self.causal.start), len(self.full.start))
        regular = np.zeros(len(edges) - 1, dtype=bool)
        regular[:count] = (
            (self.causal.start[:count] == edges[:count])
            & (self.causal.stop[:count] == self.full.start[:count])
            & (self.full.stop[:count] == edges[1 : count + 1])
        )
        return np.flatnonzero(~regular)

    def two_way(self) -> Blocks:
        """Text is causal, and the n-th full split sees the whole n-th sample."""
        edges = self.sample_offsets
        sample = Blocks.of(self.full.start, self.full.stop, edges[:-1], edges[1:], Reason.WHOLE_SAMPLE)
        return Blocks.join(self._causal_text(), sample)

    def three_way(self, grids: Blocks | None) -> Blocks:
        """Text is causal, and a full split sees its paired text and either itself or, on a sparse layer, `grids`.

        `grids` counts in rows of the full stream. It is None on a dense layer.
        """
        full = self.full
        if grids is None:
            generation = Blocks.of(full.start, full.stop, full.start, full.stop, Reason.FULL)
        else:
            generation = move_tokens(grids, full.offsets[:-1], full.length, full.start)
        return self.with_text(generation)

    def with_text(self, generation: Blocks) -> Blocks:
        """Complete a mask, given the blocks for what generation tokens see of each other."""
        text = Blocks.of(self.full.start, self.full.stop, self.causal.start, self.causal.stop, Reason.PAIRED_TEXT)
        return Blocks.join(self._causal_text(), text, generation)

    def _causal_text(self) -> Blocks:
        start, stop = self.causal.start, self.causal.stop
        return Blocks.of(start, stop, start, stop, Reason.CAUSAL, diagonal=0)


def window_blocks(shapes: Sequence[GridShape], windows: Windows) -> Blocks:
    """Lay the vision items' neighbourhood grids end to end, from row 0 of the full stream."""
    grid_of_shape = {shape: number for number, shape in enumerate(windows)}
    grids = [window.grid() for window in windows.values()]
    grid_of_item = ints([grid_of_shape[shape] for shape in shapes])
    item_sizes = ints([grid.size for grid in grids])[grid_of_item]
    return Blocks.of_grids(offsets(item_sizes)[:-1], grid_of_item, grids)


def frame_causal_blocks(start: Ints, frames: Ints, frame_size: Ints) -> Blocks:
    """Let each frame see itself and the earlier frames of its clip. The arguments have one entry per clip."""
    clip, frame = expand_runs(frames)
    stop = start[clip] + (frame + 1) * frame_size[clip]
    return Blocks.of(stop - frame_size[clip], stop, start[clip], stop, Reason.FRAME)
