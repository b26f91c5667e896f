"""A waveform with its cuts above and its chunks below."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from torch import Tensor, as_tensor

from seqviz.core.run_lengths import Floats, Ints, find_run, runs_to_flags
from seqviz.figures.kit import style
from seqviz.figures.kit.outlines import Range, outline_trace
from seqviz.figures.kit.picture import Json, edges_for
from seqviz.systems.audio.collation import Clip
from seqviz.systems.audio.figures.marks import SOUND, Box
from seqviz.systems.audio.recording import Recording
from seqviz.systems.audio.samples import Waveform

CUT = style.SLATE
SKETCH = style.translucent(SOUND, 0.45)
DROPPED = style.AMBER
CHUNKS = (SOUND, "#e3b3ce")
_MOST_CHUNKS, _MOST_CUTS = 64, 300


@dataclass(frozen=True, eq=False)
class Wave:
    clip: Clip
    waveform: Waveform
    recording: Recording | None
    across: Range

    @property
    def is_sketch(self) -> bool:
        return self.recording is None and self.waveform.audio is None

    def place(self, start: int, stop: int) -> Range:
        scale = (self.across[1] - self.across[0]) / max(1, len(self.waveform))
        return self.across[0] + start * scale, self.across[0] + stop * scale

    def seconds(self, start: int, stop: int) -> str:
        rate = self.waveform.sample_rate
        return f"samples {start:,} to {stop:,} ({start / rate:,.2f} to {stop / rate:,.2f} s)"

    def groups(self) -> list[tuple[int, int, Range]]:
        """The first and last chunk of each box, and its place. Very many chunks share boxes."""
        chunks = self.clip.chunks
        edges = edges_for((0, len(chunks)), _MOST_CHUNKS).tolist() if len(chunks) else []
        return [(a, b - 1, self.place(chunks[a:b].min(), chunks[a:b].max())) for a, b in pairwise(edges)]

    def boxes(self, cuts_lane: Range, chunks_lane: Range) -> Iterator[Box]:
        cuts, chunks = self.clip.cuts, self.clip.chunks
        for number in range(0, len(cuts), 1 + len(cuts) // _MOST_CUTS):
            start, stop = cuts[number].tolist()
            if start < stop:
                hover = f"cut {number}: {self.seconds(start, stop)}"
                yield Box(self.place(start, stop), cuts_lane, CUT, [f"cut {number}", str(number)], hover)
        for turn, (first, last, across) in enumerate(self.groups()):
            name = f"chunk {first}" if first == last else f"chunks {first}–{last}"
            start, stop = int(chunks[first, 0]), int(chunks[last, 1])
            labels = [
                f"{name} · {(stop - start) / self.waveform.sample_rate:,.3g} s",
                name,
                str(first) * (first == last),
            ]
            yield Box(across, chunks_lane, CHUNKS[turn % 2], labels, f"{name}: {self.seconds(start, stop)}")

    def traces(self, lane: Range) -> tuple[list[Json], bool]:
        """The envelope, and whether some of it is grey because no chunk holds it."""
        if not len(self.waveform):
            return [], False
        edges = edges_for((0, len(self.waveform)), int(self.across[1] - self.across[0]))
        low, high = self._envelope(edges)
        x = np.linspace(*self.across, len(low)).round(1)
        middle, reach = sum(lane) / 2, (lane[1] - lane[0]) / 2 / max(1e-9, high.max(), -low.min())
        heard, traces = _within(self.clip.chunks, edges), []
        for chosen, colour in ((heard, SKETCH if self.is_sketch else SOUND), (~heard, DROPPED)):
            xs: list[float | None] = []
            ys: list[float | None] = []
            for run in np.split(np.arange(len(x)), np.flatnonzero(np.diff(chosen)) + 1):
                if chosen[run[0]]:
                    xs += [*x[run].tolist(), *x[run[::-1]].tolist(), None]
                    ys += [*(middle - reach * np.append(high[run], low[run[::-1]])).round(1).tolist(), None]
            traces.append(outline_trace(xs, ys, colour, line=1))
        return traces, not heard.all()

    def _envelope(self, edges: Ints) -> tuple[Floats, Floats]:
        """The lowest and highest sample of each pixel."""
        if self.is_sketch:
            pixel = np.arange(len(edges) - 1)
            swell = (0.25 + 0.75 * np.sin(pixel / 6.1) ** 2) * (0.7 + 0.3 * np.sin(pixel / 17.3))
            high = swell * np.where(_within(self.clip.cuts, edges) | (not len(self.clip.cuts)), 1, 0.08)
            return -high, high
        audio = self.waveform.audio if self.recording is None else self.recording
        assert audio is not None
        # A recording may have another rate than the waveform that is counted for it.
        own = (edges * (len(audio) / len(self.waveform))).astype(np.int64).clip(0, len(audio))
        parts = (_numbers(audio[min(a, len(audio) - 1) : max(b, a + 1)]) for a, b in pairwise(own.tolist()))
        low, high = np.nan_to_num(np.array([(float(part.min()), float(part.max())) for part in parts])).T
        return low, high


def _numbers(samples: object) -> Tensor:
    return samples.detach() if isinstance(samples, Tensor) else as_tensor(np.array(samples))


def _within(ranges: Ints, edges: Ints) -> np.ndarray:
    """Which pixels any of the ranges touches."""
    starts, stops = ranges[ranges[:, 0] < ranges[:, 1]].T
    return runs_to_flags(find_run(edges, starts), find_run(edges, stops - 1) + 1, len(edges) - 1)
