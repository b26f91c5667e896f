"""How the frames of one modality map from seconds to mRoPE time, so that audio and video can be compared."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from seqviz.core.layout.items import items_of
from seqviz.core.layout.parts import UNFRAMED, Modality
from seqviz.core.layout.table import Layout
from seqviz.core.run_lengths import Floats

_MOST_POINTS = 400


@dataclass(frozen=True, eq=False)
class Timeline:
    """One stream of a sample, such as its video or its sound, at some of its frames."""

    modality: Modality
    label: str
    fps: float
    assumed: bool  # whether `fps` is assumed, because the stream states no rate
    seconds: Floats  # when each frame occurs
    times: Floats  # each frame's position on the time row, counted from `origin`
    origin: float  # the position at which the sample's media start
    speed: float  # positions per second
    camera: int | None = None  # its number, where an item has several cameras
    fps_unit: str = "fps"  # what `fps` counts, for a legend


def timelines_from_rates(layout: Layout, sample: int) -> list[Timeline]:
    """Recover a sample's timelines from its layout alone, for a saved batch that cannot be packed again.

    Only items whose positions follow from a frame rate have one. A layout knows the rate of its own frames, which for
    compressed video is lower than the video's.
    """
    table = layout.segments
    items = [item for item in items_of(layout, sample) if item.kind.modality not in UNFRAMED]
    origin = min((float(table.clock[item.segments[0]]) for item in items), default=0.0)
    timelines = []
    for item in items:
        segment, kind = item.segments[0], item.kind
        rate = float(table.rate[segment])
        if not (rate > 0 and table.step[segment]):
            continue
        frames = np.unique(np.linspace(0, item.frames - 1, min(item.frames, _MOST_POINTS)).astype(np.int64))
        # A later camera's offset is its place in the item, and no delay.
        delay = 0 if kind.camera else table.offset[segment]
        timeline = Timeline(
            modality=kind.modality,
            label=kind.label,
            fps=rate,
            assumed=False,
            seconds=(frames + delay) / rate,
            times=item.times(layout, frames).astype(np.float64) - origin,
            origin=origin,
            speed=float(table.base_rate[segment]),
            camera=kind.camera,
            fps_unit="latent fps" if kind.grid else "fps",
        )
        timelines.append(timeline)
    return timelines


def target_video(timelines: Sequence[Timeline]) -> Timeline | None:
    """Pick the video that other streams should keep step with: the last clip, and of a rig its first camera."""
    videos = [timeline for timeline in timelines if timeline.modality is Modality.VISION and not timeline.camera]
    return videos[-1] if videos else None


def head_start(stream: Timeline, video: Timeline) -> float:
    """How many positions the stream is ahead of the video at second 0. It is negative if the video starts later."""
    of_stream, of_video = (float(line.times[0] - line.speed * line.seconds[0]) for line in (stream, video))
    # Times are rounded to float32 at their full size, which includes the origin.
    rounding = 4 * float(np.spacing(np.float32(abs(video.origin) + abs(of_video) + 1)))
    return of_stream - of_video if abs(of_stream - of_video) > rounding else 0.0


def drift(stream: Timeline, video: Timeline) -> float:
    """How many positions the stream is ahead of the video at the stream's last moment, its head start included."""
    return head_start(stream, video) + float((stream.speed - video.speed) * stream.seconds[-1])
