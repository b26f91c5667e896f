"""The rows of a Cosmos dataset. A row is a video with windows of frames, and each window becomes one sample."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from pydantic import ConfigDict, model_validator

from seqviz.core.validation.fields import Count, Size, StrictModel
from seqviz.systems.cosmos.importers.values import Provenance, Value, caption

_ASSUMED_FPS = 24


def is_video(data: Any) -> bool:
    """Whether parsed JSON looks like a row of a Cosmos dataset."""
    return isinstance(data, Mapping) and "t2w_windows" in data


class Window(StrictModel):
    """A captioned range of a video's frames, of which every `temporal_interval`-th frame is used."""

    model_config = ConfigDict(extra="ignore")

    start_frame: Count
    end_frame: Count
    temporal_interval: Size = 1
    caption: str = ""

    @model_validator(mode="after")
    def _require_start_before_end(self) -> Self:
        if self.end_frame < self.start_frame:
            raise ValueError(f"end_frame {self.end_frame} is before start_frame {self.start_frame}. Swap them.")
        return self

    @property
    def frames(self) -> int:
        """The number of frames used. The range includes both `start_frame` and `end_frame`."""
        return (self.end_frame - self.start_frame) // self.temporal_interval + 1


class Video(StrictModel):
    model_config = ConfigDict(extra="ignore")

    width: Size
    height: Size
    t2w_windows: tuple[Window, ...] = ()


@dataclass(frozen=True)
class DatasetClip:
    """One window of one video."""

    video: Video
    window: Window

    @property
    def label(self) -> str:
        return f"{self.window.frames} frames of {self.video.width}×{self.video.height}"

    def values(self) -> Iterator[Value]:
        """Yield the config values of this clip's sample. Their paths are relative to the sample."""
        keys = "`start_frame` to `end_frame`, by `temporal_interval`"
        yield Value(("vision", "pixels", 0), self.window.frames, Provenance.FILE, keys)
        yield Value(("vision", "pixels", 1), self.video.height, Provenance.FILE, "`height`")
        yield Value(("vision", "pixels", 2), self.video.width, Provenance.FILE, "`width`")
        yield Value(("vision", "fps"), _ASSUMED_FPS, Provenance.ASSUMPTION, "the video is not opened")
        yield Value(("text",), caption(self.window.caption), Provenance.FILE, "`caption`")
