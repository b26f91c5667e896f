"""The masks of `two_way` and `three_way`, which pair splits by ordinal and lay grids along the full stream."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Mode
from seqviz.core.masks import Blocks, Reason
from seqviz.core.masks.algebra import moved
from seqviz.core.run_lengths import Ints, expand_runs, ints, offsets
from seqviz.systems.cosmos.attention.neighbourhoods import Shape, Windows


@dataclass(frozen=True, eq=False)
class Stream:
    """The splits of one mode, empty ones included."""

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
        for name, stream in (("causal (text)", self.causal), ("full (generation)", self.full)):
            if not stream.size:
                raise SeqvizError(f"{implementation} attention needs {name} tokens, and there are none. Use flex.")
        partner, count = (
            ("sample", len(self.sample_offsets) - 1)
            if implementation == "two_way"
            else ("causal split", len(self.causal.start))
        )
        if count != len(self.full.start):
            raise SeqvizError(
                f"{implementation} attention pairs each full split with a {partner}, but there are "
                f"{len(self.full.start)} and {count}. Give each sample one causal and one full split, or use flex."
            )

    def irregular_samples(self) -> Ints:
        """Samples that are not one causal split followed by one full split."""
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
        edges = self.sample_offsets
        sample = Blocks.of(self.full.start, self.full.stop, edges[:-1], edges[1:], Reason.WHOLE_SAMPLE)
        return Blocks.join(self._text(), sample)

    def three_way(self, grids: Blocks | None) -> Blocks:
        """`grids` is a sparse layer's part, counted in rows of the full stream."""
        full = self.full
        if grids is None:
            own = Blocks.of(full.start, full.stop, full.start, full.stop, Reason.FULL)
        else:
            own = moved(grids, full.offsets[:-1], full.length, full.start)
        return self.with_text(own)

    def with_text(self, own: Blocks) -> Blocks:
        """The whole mask, from what generation tokens see of each other."""
        text = Blocks.of(self.full.start, self.full.stop, self.causal.start, self.causal.stop, Reason.PAIRED_TEXT)
        return Blocks.join(self._text(), text, own)

    def _text(self) -> Blocks:
        start, stop = self.causal.start, self.causal.stop
        return Blocks.of(start, stop, start, stop, Reason.CAUSAL, diagonal=0)


def window_blocks(shapes: Sequence[Shape], windows: Windows) -> Blocks:
    """The items' neighbourhoods, end to end from row 0."""
    numbers = {shape: number for number, shape in enumerate(windows)}
    grids = [window.grid() for window in windows.values()]
    grid = ints([numbers[shape] for shape in shapes])
    return Blocks.of_grids(offsets(ints([each.size for each in grids])[grid])[:-1], grid, grids)


def frame_causal_blocks(start: Ints, frames: Ints, frame_size: Ints) -> Blocks:
    """Clips in which a frame sees itself and all earlier frames."""
    clip, frame = expand_runs(frames)
    stop = start[clip] + (frame + 1) * frame_size[clip]
    return Blocks.of(stop - frame_size[clip], stop, start[clip], stop, Reason.FRAME)
