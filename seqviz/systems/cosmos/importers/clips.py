"""A row of a Cosmos dataset. Each of its windows is a clip, and each clip one sample."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from pydantic import ConfigDict, model_validator

from seqviz.core.validation.fields import Count, Size, StrictModel
from seqviz.systems.cosmos.importers.values import Provenance, Value, caption

_ASSUMED_FPS = 24


def is_video(data: Any) -> bool:
    return isinstance(data, Mapping) and "t2w_windows" in data


class Window(StrictModel):
    model_config = ConfigDict(extra="ignore")

    start_frame: Count
    end_frame: Count
    temporal_interval: Size = 1
    caption: str = ""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.end_frame < self.start_frame:
            raise ValueError(f"end_frame {self.end_frame} is before start_frame {self.start_frame}. Swap them.")
        return self

    @property
    def frames(self) -> int:
        """Both ends count."""
        return (self.end_frame - self.start_frame) // self.temporal_interval + 1


class Video(StrictModel):
    model_config = ConfigDict(extra="ignore")

    width: Size
    height: Size
    t2w_windows: tuple[Window, ...] = ()


@dataclass(frozen=True)
class Clip:
    video: Video
    window: Window

    @property
    def label(self) -> str:
        return f"{self.window.frames} frames of {self.video.width}×{self.video.height}"

    def values(self) -> Iterator[Value]:
        keys = "`start_frame` to `end_frame`, by `temporal_interval`"
        yield Value(("vision", "pixels", 0), self.window.frames, Provenance.FILE, keys)
        yield Value(("vision", "pixels", 1), self.video.height, Provenance.FILE, "`height`")
        yield Value(("vision", "pixels", 2), self.video.width, Provenance.FILE, "`width`")
        yield Value(("vision", "fps"), _ASSUMED_FPS, Provenance.ASSUMPTION, "the video is not opened")
        yield Value(("text",), caption(self.window.caption), Provenance.FILE, "`caption`")
