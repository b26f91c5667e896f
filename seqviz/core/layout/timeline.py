"""One modality of a sample in seconds and in mRoPE time."""

from dataclasses import dataclass

from seqviz.core.layout.parts import Modality
from seqviz.core.run_lengths import Floats


@dataclass(frozen=True, eq=False)
class Timeline:
    modality: Modality
    label: str
    fps: float
    assumed: bool  # the stream has no rate of its own
    seconds: Floats
    times: Floats  # counted from `origin`
    origin: float
    speed: float  # positions a second
    camera: int | None = None  # its number, where an item has several cameras


def drift(stream: Timeline, video: Timeline) -> float:
    """How many positions the stream runs ahead of the video, at the stream's last moment."""
    return float((stream.speed - video.speed) * stream.seconds[-1])
