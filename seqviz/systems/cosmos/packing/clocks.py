"""Where a sample's streams are placed in position space."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqviz.core.layout import Placement
from seqviz.systems.cosmos.attention.neighbourhoods import Shape
from seqviz.systems.cosmos.packing.samples import Frames
from seqviz.systems.cosmos.schema import AUGUST_2026, Options


class Clocks(NamedTuple):
    """The options that decide positions."""

    mrope: bool
    modulated: bool
    reset_space: bool
    base_fps: float
    tcf: int
    sound_tcf: int
    start: float
    margin: float
    lidar_tcf: int
    explicit: bool  # whether vision takes explicit times
    continuation_offset: int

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
        fractional = self.modulated or self.explicit
        return Placement(clock, offset, 1, fractional, fractional)

    def vision(self, clock: float, fps: float | None, offset: int) -> Placement:
        return self._grid(clock, offset, fps, self.tcf, self.tcf)

    def explicit_frames(self, clock: float, fps: float | None, numbers: Sequence[float]) -> list[Placement]:
        """One for each frame, with the frame's time as its clock."""
        f32 = np.float32
        times: NDArray[Any] = np.array(numbers, dtype=f32)
        if self.modulated and fps:
            times = times * f32(self.tcf) * f32(self.base_fps / self.tcf) / f32(fps)
        corner = 0 if self.reset_space else int(clock)
        return [Placement(time, 0, 0, 1, 1, corner, False) for time in (times + f32(clock)).tolist()]

    def lidar(self, clock: float, stream: Frames) -> Placement:
        return self._grid(clock, 0, stream.fps, self.lidar_tcf, self.tcf)

    def action(self, clock: float, stream: Frames, offset: int) -> Placement:
        return self._grid(clock, offset, stream.fps, 1, self.tcf)

    def sound(self, clock: float, stream: Frames) -> Placement:
        return self._grid(clock, 0, stream.fps, 1, self.sound_tcf)

    def _grid(self, clock: float, offset: int, fps: float | None, own: int, base: int) -> Placement:
        if not self.mrope:
            return Placement(clock, step=0)
        rate, base_rate = (fps / own, self.base_fps / base) if self.modulated and fps else (0, 0)
        return Placement(clock, offset, 1, rate, base_rate, 0 if self.reset_space else int(clock), False)

    def after(self, placement: Placement, shape: Shape) -> float:
        """The clock after a vision item: past its largest value on any of the three rows."""
        if not self.mrope:
            return placement.clock
        return math.ceil(max(frame_time(placement, shape[0] - 1), placement.corner + max(shape[1:]) - 1)) + 1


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
    """`frame_times` for a single frame, without an array. The last bit of its float32 decides the next clock."""
    clock, offset, step, rate, base_rate, _, _ = placement
    count = frame * step + offset
    if not rate:
        return count + int(clock)
    if count == 0:
        return float(np.float32(clock))
    f32 = np.float32
    return float(f32(count) / f32(rate) * f32(base_rate) + f32(clock))
