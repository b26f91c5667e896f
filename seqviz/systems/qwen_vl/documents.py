"""One sample's items as segments, with their three rows of positions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from seqviz.core import limits
from seqviz.core.errors import SeqvizError, error_location
from seqviz.core.layout import Kind, Loss, Modality, Placement, Segment
from seqviz.core.layout.parts import Ids
from seqviz.core.tokenizer import Tokenizer
from seqviz.formats.dumps.columns import IMAGE, VIDEO
from seqviz.systems.qwen_vl.grids import Grid, image_grid, video_grid
from seqviz.systems.qwen_vl.schema import DEFAULT_FPS, ItemSpec, Options, SpecialTokens

TEXT = Kind(Modality.TEXT, "text", "token")
TIMESTAMP = Kind(Modality.TEXT, "timestamp", "token", role="timestamp")
VISION_START = Kind(Modality.TEXT, "vision start", role="opening")
VISION_END = Kind(Modality.TEXT, "vision end", role="closing")

# In Qwen's vocabulary: each character of "<12.5", and then " seconds" and ">".
_STAMP_IDS = {"<": 27, ".": 13, **{str(digit): 15 + digit for digit in range(10)}}
_STAMP_END = (6486, 29)


@dataclass(frozen=True)
class Visual:
    kind: Kind
    grid: Grid
    fps: float = DEFAULT_FPS


@dataclass
class SampleWriter:
    """Takes a sample's items in order. `position` is that of the next token."""

    options: Options
    special: SpecialTokens
    tokenizer: Tokenizer | None
    position: int = 0
    texts: int = 0
    visuals: list[Visual] = field(default_factory=list)
    written: list[tuple[Segment, bool]] = field(default_factory=list)  # and whether its tokens are to be predicted

    def add(self, items: Sequence[ItemSpec]) -> None:
        for number, item in enumerate(items):
            with error_location(f"items[{number}]"):
                self._item(item)
        if not self.written:
            raise SeqvizError("items: they hold no tokens. Give the sample a text, an image or a video.")

    def segments(self) -> Iterator[Segment]:
        """The loss lies on the token before each one that is to be predicted."""
        following = [trained for _, trained in self.written[1:]] + [False]
        for (segment, trained), then in zip(self.written, following, strict=True):
            inner = segment.length - 1
            if trained != then and inner and segment.ids is not None:
                yield segment._replace(length=inner, ids=segment.ids[:-1], loss=Loss(trained))
                segment = segment._replace(length=1, first=inner, ids=segment.ids[-1:])
            yield segment._replace(loss=Loss(then))

    def _item(self, item: ItemSpec) -> None:
        if item.text is not None:
            self._text(TEXT, item.text.token_ids(self.tokenizer), self.texts, item.loss)
            self.texts += 1
            return
        if item.image:
            visual = Visual(IMAGE, image_grid(*item.image, self.options))
            self._marked(visual, [0])
        else:
            assert item.video
            visual = Visual(VIDEO, video_grid(*item.video, self.options), item.fps or DEFAULT_FPS)
            self._video(visual, item.video[0])
        self.visuals.append(visual)

    def _video(self, video: Visual, frames: int) -> None:
        steps, together = video.grid.frames, self.options.temporal_patch_size
        limits.require_within(steps, limits.FRAME_SEGMENTS, "steps in a video", "Use a shorter one.")
        if not self.options.writes_timestamps:
            self._marked(video, step_times(steps, video.fps, self.options))
            return
        for step in range(steps):
            first, last = step * together, min((step + 1) * together, frames) - 1
            self._text(TIMESTAMP, self._stamp_ids((first / video.fps + last / video.fps) / 2), len(self.visuals))
            self._marked(video, [0], step)

    def _stamp_ids(self, seconds: float) -> Ids:
        if self.tokenizer:
            return self.tokenizer.encode(f"<{seconds:.1f} seconds>")
        return (*(_STAMP_IDS[character] for character in f"<{seconds:.1f}"), *_STAMP_END)

    def _marked(self, visual: Visual, times: Sequence[int], first_step: int = 0) -> None:
        """Patches between markers. What follows starts past their largest position on any row."""
        number, merge = len(self.visuals), self.options.spatial_merge_size
        height, width = visual.grid.height // merge, visual.grid.width // merge
        area = height * width
        limits.require_within(area * visual.grid.frames, limits.TOKENS, "tokens", "Lower the pixel limits.")
        self._text(VISION_START, (self.special.vision_start_token_id,), number)
        placeholder = self.special.image_token_id if visual.kind is IMAGE else self.special.video_token_id
        ids, start = np.broadcast_to(np.int64(placeholder), area), self.position
        for step, time in enumerate(times, first_step):
            placement = Placement(start + time, step=0, corner=start, diagonal=False)
            segment = Segment(visual.kind, area, placement, number, step * area, height, width, ids=ids)
            self.written.append((segment, False))
        self.position += max(times[-1] + 1, height, width)
        self._text(VISION_END, (self.special.vision_end_token_id,), number)

    def _text(self, kind: Kind, ids: Ids, item: int, trained: bool = False) -> None:
        if len(ids):
            self.written.append((Segment(kind, len(ids), Placement(self.position), item, ids=ids), trained))
            self.position += len(ids)


def step_times(steps: int, fps: float, options: Options) -> Sequence[int]:
    """From the video's start. Qwen2.5-VL multiplies in float32, which decides the products near a whole number."""
    if not options.counts_seconds:
        return range(steps)
    interval = np.float32(options.tokens_per_second) * np.float32(options.temporal_patch_size / fps)
    return (np.arange(steps, dtype=np.float32) * interval).astype(np.int64).tolist()
