"""Draws a waveform, with its voice-activity cuts above it and its chunks below it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from torch import Tensor, as_tensor

from seqviz.core.run_lengths import Bools, Floats, Ints, find_run, runs_to_flags
from seqviz.figures.kit import style
from seqviz.figures.kit.outlines import Range, outline_trace
from seqviz.figures.kit.picture import Json, edges_for
from seqviz.systems.audio.collation import Clip
from seqviz.systems.audio.figures.marks import SOUND_COLOUR, Box, middle
from seqviz.systems.audio.recording import Recording
from seqviz.systems.audio.samples import Waveform

SKETCH_COLOUR = style.translucent(SOUND_COLOUR, 0.45)
DROPPED_COLOUR = style.AMBER
_CUT_COLOUR = style.SLATE
_CHUNK_COLOURS = (SOUND_COLOUR, "#e3b3ce")
_MAX_CHUNK_BOXES = 64
_MAX_CUT_BOXES = 300


@dataclass(frozen=True, eq=False)
class WaveformPlot:
    """One clip's waveform at its place in the figure. Every `start` and `stop` counts audio samples."""

    clip: Clip
    waveform: Waveform
    recording: Recording | None  # the sound file, if a config named one
    x_range: Range

    @property
    def is_sketch(self) -> bool:
        """Whether only the length is known, so that a made-up shape is drawn."""
        return self.recording is None and self.waveform.audio is None

    def chunk_groups(self) -> list[tuple[int, int, Range]]:
        """Return the first chunk, the last chunk and the x range of every box. Too many chunks share boxes."""
        chunks = self.clip.chunks
        if not len(chunks):
            return []
        groups = []
        for first, end in pairwise(edges_for((0, len(chunks)), _MAX_CHUNK_BOXES).tolist()):
            groups.append((first, end - 1, self._x_range_of(chunks[first:end].min(), chunks[first:end].max())))
        return groups

    def cut_boxes(self, lane: Range) -> Iterator[Box]:
        cuts = self.clip.cuts
        step = 1 + len(cuts) // _MAX_CUT_BOXES
        for index in range(0, len(cuts), step):
            start, stop = cuts[index].tolist()
            if start < stop:
                hover = f"cut {index}: {self._describe_range(start, stop)}"
                yield Box(self._x_range_of(start, stop), lane, _CUT_COLOUR, [f"cut {index}", str(index)], hover)

    def chunk_boxes(self, lane: Range) -> Iterator[Box]:
        for index, (first, last, x_range) in enumerate(self.chunk_groups()):
            if first == last:
                name, short_name = f"chunk {first}", str(first)
            else:
                name, short_name = f"chunks {first}–{last}", ""
            start, stop = int(self.clip.chunks[first, 0]), int(self.clip.chunks[last, 1])
            seconds = (stop - start) / self.waveform.sample_rate
            labels = [f"{name} · {seconds:,.3g} s", name, short_name]
            yield Box(x_range, lane, _CHUNK_COLOURS[index % 2], labels, f"{name}: {self._describe_range(start, stop)}")

    def envelope_traces(self, lane: Range) -> tuple[list[Json], bool]:
        """Return the traces of the waveform's outline, and whether any of the audio is in no chunk."""
        if not len(self.waveform):
            return [], False
        pixel_edges = edges_for((0, len(self.waveform)), int(self.x_range[1] - self.x_range[0]))
        low, high = self._sketched_envelope(pixel_edges) if self.is_sketch else self._real_envelope(pixel_edges)
        x = np.linspace(*self.x_range, len(low)).round(1)
        # The loudest audio sample reaches the edge of the lane.
        scale = (lane[1] - lane[0]) / 2 / max(1e-9, high.max(), -low.min())
        top, bottom = (middle(lane) - scale * high).round(1), (middle(lane) - scale * low).round(1)
        in_a_chunk = _pixels_touched(self.clip.chunks, pixel_edges)
        traces = [
            _outline(x, top, bottom, in_a_chunk, SKETCH_COLOUR if self.is_sketch else SOUND_COLOUR),
            _outline(x, top, bottom, ~in_a_chunk, DROPPED_COLOUR),
        ]
        return traces, not in_a_chunk.all()

    def _sketched_envelope(self, pixel_edges: Ints) -> tuple[Floats, Floats]:
        """Make up a shape that looks like speech, and that is quiet between the cuts."""
        pixel = np.arange(len(pixel_edges) - 1)
        high = (0.25 + 0.75 * np.sin(pixel / 6.1) ** 2) * (0.7 + 0.3 * np.sin(pixel / 17.3))
        if len(self.clip.cuts):
            high *= np.where(_pixels_touched(self.clip.cuts, pixel_edges), 1, 0.08)
        return -high, high

    def _real_envelope(self, pixel_edges: Ints) -> tuple[Floats, Floats]:
        """Return the lowest and the highest audio sample of every pixel."""
        audio = self.waveform.audio if self.recording is None else self.recording
        assert audio is not None
        # With `resample`, the recording has another length than the waveform that stands for it.
        audio_edges = (pixel_edges * (len(audio) / len(self.waveform))).astype(np.int64).clip(0, len(audio))
        extremes = []
        for start, stop in pairwise(audio_edges.tolist()):
            part = audio[min(start, len(audio) - 1) : max(stop, start + 1)]  # never empty
            values = part.detach() if isinstance(part, Tensor) else as_tensor(np.array(part))
            extremes.append((float(values.min()), float(values.max())))
        low, high = np.nan_to_num(np.array(extremes)).T
        return low, high

    def _x_range_of(self, start: int, stop: int) -> Range:
        left, right = self.x_range
        scale = (right - left) / max(1, len(self.waveform))
        return left + start * scale, left + stop * scale

    def _describe_range(self, start: int, stop: int) -> str:
        rate = self.waveform.sample_rate
        return f"samples {start:,} to {stop:,} ({start / rate:,.2f} to {stop / rate:,.2f} s)"


def _outline(x: Floats, top: Floats, bottom: Floats, is_drawn: Bools, colour: str) -> Json:
    """Return a trace with a filled shape for every run of drawn pixels: along its top, and back along its bottom."""
    xs: list[float | None] = []
    ys: list[float | None] = []
    for pixels in np.split(np.arange(len(x)), np.flatnonzero(np.diff(is_drawn)) + 1):
        if is_drawn[pixels[0]]:
            # None lifts Plotly's pen between two shapes.
            xs += [*x[pixels].tolist(), *x[pixels[::-1]].tolist(), None]
            ys += [*top[pixels].tolist(), *bottom[pixels[::-1]].tolist(), None]
    return outline_trace(xs, ys, colour, line=1)


def _pixels_touched(ranges: Ints, pixel_edges: Ints) -> Bools:
    """Return which pixels overlap any of the [ranges, 2] ranges of audio samples."""
    starts, stops = ranges[ranges[:, 0] < ranges[:, 1]].T
    first_pixels, last_pixels = find_run(pixel_edges, starts), find_run(pixel_edges, stops - 1)
    return runs_to_flags(first_pixels, last_pixels + 1, len(pixel_edges) - 1)
