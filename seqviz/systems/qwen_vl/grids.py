"""From pixels to grids of patches, as Qwen-VL's processors resize them."""

import math
from typing import NamedTuple

from seqviz.core.errors import SeqvizError
from seqviz.systems.qwen_vl.schema import Options

_MOST_OBLONG = 200


class Grid(NamedTuple):
    """A row of `image_grid_thw` or `video_grid_thw`: patches, before merging."""

    frames: int
    height: int
    width: int


def image_grid(height: int, width: int, options: Options) -> Grid:
    return Grid(1, *_patches(height, width, 1, options.min_pixels, options.max_pixels, options))


def video_grid(frames: int, height: int, width: int, options: Options) -> Grid:
    """The last frame is repeated to fill the last step. Qwen3-VL's limits hold for the whole video, not a frame."""
    together, limits = options.temporal_patch_size, (options.video_min_pixels, options.video_max_pixels)
    steps = -(-frames // together)
    if not options.writes_timestamps:
        return Grid(steps, *_patches(height, width, 1, *limits, options))
    if frames < together:
        raise SeqvizError(f"Qwen3-VL refuses a video of under {together} frames. Give more, or make it an image.")
    if min(height, width) < (side := options.patch_size * options.spatial_merge_size):
        growth = side / min(height, width)
        height, width = int(height * growth), int(width * growth)
    return Grid(steps, *_patches(height, width, steps * together, *limits, options))


def _patches(height: int, width: int, frames: int, least: int, most: int, options: Options) -> tuple[int, int]:
    """Each side goes to the nearest whole token, unless the pixels then lie outside the limits."""
    if max(height, width) > _MOST_OBLONG * min(height, width):
        raise SeqvizError(f"the processor refuses {height}×{width} pixels. Keep the sides within {_MOST_OBLONG} to 1.")
    merge, pixels = options.spatial_merge_size, frames * height * width
    token = options.patch_size * merge
    sides = [round(each / token) for each in (height, width)]
    resized = frames * sides[0] * sides[1] * token**2
    if resized > most:
        sides = [max(1, math.floor(each / math.sqrt(pixels / most) / token)) for each in (height, width)]
    elif resized < least:
        sides = [math.ceil(each * math.sqrt(least / pixels) / token) for each in (height, width)]
    return sides[0] * merge, sides[1] * merge
