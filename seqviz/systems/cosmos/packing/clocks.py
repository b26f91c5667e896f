"""Give positions to a sample's text, vision, LiDAR, actions and sound.

A sample's *clock* is its next free position. A `Placement` says how a segment's positions follow from the clock at
which it starts. docs/systems/cosmos.md has the formula. "tcf" is the temporal compression factor: the number of pixel
frames in one latent frame.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqviz.core.layout import Placement
from seqviz.systems.cosmos.attention.neighbourhoods import GridShape
from seqviz.systems.cosmos.packing.samples import StreamFrames
from seqviz.systems.cosmos.schema import AUGUST_2026, Options


class Clocks(NamedTuple):
    """The options that decide positions. Each stream's method returns its placement when it starts at `clock`."""

    mrope: bool  # whether there are three rows of positions, and not one
    modulated: bool  # whether times are scaled by each stream's fps
    reset_space: bool  # whether heights and widths count from 0, and not from the clock
    base_fps: float
    tcf: int
    sound_tcf: int
    start: float  # the clock at the start of each sample
    margin: float  # the gap between text and media
    lidar_tcf: int
    explicit: bool  # whether vision takes explicit times
    continuation_offset: int  # the number of a KV-cache continuation's first frame and first action

    @classmethod
    def of(cls, options: Options, has_vision: bool) -> "Clocks":
        mrope = options.mrope
        return cls(
            mrope=mrope,
            modulated=mrope and options.enable_fps_modulation,
            reset_space=options.unified_3d_mrope_reset_spatial_ids,
            base_fps=options.base_fps,
            tcf=options.temporal_compression_factor,
            sound_tcf=options.sound_base_temporal_compression_factor or 1,
            start=options.initial_mrope_temporal_offset if mrope else 0,
            margin=options.unified_3d_mrope_temporal_modality_margin if mrope else 0,
            lidar_tcf=options.lidar_temporal_compression_factor or options.temporal_compression_factor,
            explicit=options.explicit_times and has_vision,
            continuation_offset=int(options.cosmos_release == AUGUST_2026),
        )

    def text(self, clock: float, offset: int = 0) -> Placement:
        # A rate of 1 leaves the values as they are, but makes them float32 like those of the media.
        rate = self.modulated or self.explicit
        return Placement(clock, offset, 1, rate, rate)

    def vision(self, clock: float, fps: float | None, offset: int) -> Placement:
        return self._grid(clock, offset, fps, self.tcf, self.tcf)

    def explicit_frames(self, clock: float, fps: float | None, numbers: Sequence[float]) -> list[Placement]:
        """Return one placement for each frame, whose clock is the frame's time. `numbers` are the explicit times."""
        f32 = np.float32
        times: NDArray[Any] = np.array(numbers, dtype=f32)
        if self.modulated and fps:
            times = times * f32(self.tcf) * f32(self.base_fps / self.tcf) / f32(fps)
        corner = 0 if self.reset_space else int(clock)
        return [Placement(time, 0, 0, 1, 1, corner, False) for time in (times + f32(clock)).tolist()]

    def lidar(self, clock: float, stream: StreamFrames) -> Placement:
        return self._grid(clock, 0, stream.fps, self.lidar_tcf, self.tcf)

    def action(self, clock: float, stream: StreamFrames, offset: int) -> Placement:
        return self._grid(clock, offset, stream.fps, 1, self.tcf)

    def sound(self, clock: float, stream: StreamFrames) -> Placement:
        return self._grid(clock, 0, stream.fps, 1, self.sound_tcf)

    def _grid(self, clock: float, offset: int, fps: float | None, tcf: int, base_tcf: int) -> Placement:
        if not self.mrope:
            return Placement(clock, step=0)  # the whole generation split shares one position
        # Without a rate, times are whole numbers.
        rate: float = 0
        base_rate: float = 0
        if self.modulated and fps:
            rate, base_rate = fps / tcf, self.base_fps / base_tcf
        corner = 0 if self.reset_space else int(clock)
        return Placement(clock, offset, 1, rate, base_rate, corner, False)

    def after(self, placement: Placement, shape: GridShape) -> float:
        """Return the clock after a vision item, which is past its largest position on any of the three rows."""
        if not self.mrope:
            return placement.clock
        frames, height, width = shape
        last_time = frame_time(placement, frames - 1)
        return math.ceil(max(last_time, placement.corner + max(height, width) - 1)) + 1


def frame_times(placement: Placement, first: int, frames: int) -> NDArray[Any]:
    """The times of `frames` frames from frame `first` on, as `Layout.times` gives them for one segment."""
    clock, offset, step, rate, base_rate, _, _ = placement
    start = first * step + offset
    count = np.arange(start, start + frames * step, step) if step else np.full(frames, start)
    if not rate:
        return count + int(clock)
    # NumPy rounds a Python float to the array's float32 before it uses it.
    return count.astype(np.float32) / rate * base_rate + clock


def frame_time(placement: Placement, frame: int) -> float:
    """Compute one of `frame_times` without an array. It rounds alike, since the last bit can decide the next clock."""
    clock, offset, step, rate, base_rate, _, _ = placement
    count = frame * step + offset
    if not rate:
        return count + int(clock)
    if count == 0:
        return float(np.float32(clock))
    f32 = np.float32
    return float(f32(count) / f32(rate) * f32(base_rate) + f32(clock))
