"""Turn the items of one Qwen-VL sample into segments, with their three rows of positions.

Text counts up on all three rows. An image's grid starts at the next position, and the text after it resumes one past
the image's largest position on any row. For an image of 2×2 tokens:

    token    a  <start>  patch  patch  patch  patch  <end>  b
    time     0  1        2      2      2      2      4      5
    height   0  1        2      2      3      3      4      5
    width    0  1        2      3      2      3      4      5

A video is a series of steps, each of which merges `temporal_patch_size` frames. Qwen2-VL advances time by one for each
step, and Qwen2.5-VL by the seconds that pass. Qwen3-VL lays out each step as an image, after a timestamp in text.
"""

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

# To write a timestamp such as "<12.5 seconds>" with no tokenizer. In Qwen's vocabulary, each character of "<12.5" is
# one token, and so are " seconds" and ">".
_TIMESTAMP_CHARACTER_IDS = {"<": 27, ".": 13, **{str(digit): 15 + digit for digit in range(10)}}
_TIMESTAMP_SUFFIX_IDS = (6486, 29)


@dataclass(frozen=True)
class Visual:
    """An image or a video, after resizing."""

    kind: Kind
    grid: Grid
    fps: float = DEFAULT_FPS


@dataclass
class SampleWriter:
    """Lays out one sample. Call `add` with its items, then read `segments()` and `visuals`."""

    options: Options
    special: SpecialTokens
    tokenizer: Tokenizer | None
    position: int = 0  # of the next token
    text_count: int = 0
    visuals: list[Visual] = field(default_factory=list)
    written: list[tuple[Segment, bool]] = field(default_factory=list)  # each segment, and whether it is a target

    def add(self, items: Sequence[ItemSpec]) -> None:
        for number, item in enumerate(items):
            with error_location(f"items[{number}]"):
                self._add_item(item)
        if not self.written:
            raise SeqvizError("items: they hold no tokens. Give the sample a text, an image or a video.")

    def segments(self) -> Iterator[Segment]:
        """Yield the segments with their loss mask, which is set on the token before each target.

        A segment's last token predicts the next segment's first. So where only one of the two segments is a target,
        that last token is split off into a segment of its own.
        """
        next_are_targets = [is_target for _, is_target in self.written[1:]] + [False]
        for (segment, is_target), next_is_target in zip(self.written, next_are_targets, strict=True):
            last = segment.length - 1
            if is_target != next_is_target and last > 0 and segment.ids is not None:
                yield segment._replace(length=last, ids=segment.ids[:-1], loss=Loss(is_target))
                segment = segment._replace(length=1, first=last, ids=segment.ids[-1:])
            yield segment._replace(loss=Loss(next_is_target))

    def _add_item(self, item: ItemSpec) -> None:
        if item.text is not None:
            self._add_text(TEXT, item.text.token_ids(self.tokenizer), self.text_count, item.loss)
            self.text_count += 1
            return
        if item.image:
            visual = Visual(IMAGE, image_grid(*item.image, self.options))
            self._add_patches(visual, [0])
        else:
            assert item.video
            visual = Visual(VIDEO, video_grid(*item.video, self.options), item.fps or DEFAULT_FPS)
            self._add_video(visual, item.video[0])
        self.visuals.append(visual)

    def _add_video(self, video: Visual, frames: int) -> None:
        steps, frames_per_step = video.grid.frames, self.options.temporal_patch_size
        limits.require_within(steps, limits.FRAME_SEGMENTS, "steps in a video", "Use a shorter one.")
        if not self.options.writes_timestamps:
            self._add_patches(video, step_times(steps, video.fps, self.options))
            return
        for step in range(steps):
            first_frame = step * frames_per_step
            last_frame = min(first_frame + frames_per_step, frames) - 1
            mean_seconds = (first_frame / video.fps + last_frame / video.fps) / 2
            self._add_text(TIMESTAMP, self._timestamp_ids(mean_seconds), len(self.visuals))
            self._add_patches(video, [0], step)

    def _timestamp_ids(self, seconds: float) -> Ids:
        if self.tokenizer:
            return self.tokenizer.encode(f"<{seconds:.1f} seconds>")
        return (*(_TIMESTAMP_CHARACTER_IDS[character] for character in f"<{seconds:.1f}"), *_TIMESTAMP_SUFFIX_IDS)

    def _add_patches(self, visual: Visual, times: Sequence[int], first_step: int = 0) -> None:
        """Add one grid of patches for each of `times`, all between one pair of vision markers."""
        number, merge = len(self.visuals), self.options.spatial_merge_size
        height, width = visual.grid.height // merge, visual.grid.width // merge
        area = height * width
        limits.require_within(area * visual.grid.frames, limits.TOKENS, "tokens", "Lower the pixel limits.")
        self._add_text(VISION_START, (self.special.vision_start_token_id,), number)
        placeholder = self.special.image_token_id if visual.kind is IMAGE else self.special.video_token_id
        ids, start = np.broadcast_to(np.int64(placeholder), area), self.position
        for step, time in enumerate(times, first_step):
            placement = Placement(start + time, step=0, corner=start, diagonal=False)
            segment = Segment(visual.kind, area, placement, number, step * area, height, width, ids=ids)
            self.written.append((segment, False))
        # What follows starts one past the patches' largest position on any row.
        self.position += max(times[-1] + 1, height, width)
        self._add_text(VISION_END, (self.special.vision_end_token_id,), number)

    def _add_text(self, kind: Kind, ids: Ids, item_number: int, is_target: bool = False) -> None:
        if len(ids):
            self.written.append((Segment(kind, len(ids), Placement(self.position), item_number, ids=ids), is_target))
            self.position += len(ids)


def step_times(steps: int, fps: float, options: Options) -> Sequence[int]:
    """Compute the time position of each step of a video, counted from the video's start."""
    if not options.counts_seconds:
        return range(steps)
    # Qwen2.5-VL multiplies in float32. We must too, or a product near a whole number could truncate differently.
    interval = np.float32(options.tokens_per_second) * np.float32(options.temporal_patch_size / fps)
    return (np.arange(steps, dtype=np.float32) * interval).astype(np.int64).tolist()
