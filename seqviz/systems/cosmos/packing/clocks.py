"""Where a sample's streams are placed in position space."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from seqviz.layout import Placement
from seqviz.systems.cosmos.attention.neighbourhoods import Shape
from seqviz.systems.cosmos.packing.samples import Frames
from seqviz.systems.cosmos.schema import Options


@dataclass(frozen=True)
class Clocks:
    """The options that decide positions."""

    mrope: bool
    modulated: bool
    reset_space: bool
    base_fps: float
    tcf: int
    sound_tcf: int
    start: float
    margin: float

    @classmethod
    def of(cls, options: Options) -> "Clocks":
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
        )

    def text(self, clock: float, offset: int = 0) -> Placement:
        return Placement(clock, offset, 1, self.modulated, self.modulated)

    def vision(self, clock: float, stream: Frames, offset: int) -> Placement:
        return self._grid(clock, offset, stream.fps, self.tcf, self.tcf)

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
        return math.ceil(max(last_time(placement, shape[0]), placement.corner + max(shape[1:]) - 1)) + 1


@lru_cache(maxsize=1024)
def last_time(placement: Placement, frames: int) -> float:
    """`Layout.times` for one frame. The last bit of float32 decides the next clock."""
    count = frames - 1 + placement.offset
    if not placement.rate:
        return count + int(placement.clock)
    f32 = np.float32
    return float(f32(count) / f32(placement.rate) * f32(placement.base_rate) + f32(placement.clock))
