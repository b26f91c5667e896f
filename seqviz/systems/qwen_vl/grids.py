"""Compute the grid of patches that Qwen-VL's processors make of an image or a video, after resizing it."""

import math
from typing import NamedTuple

from seqviz.core.errors import SeqvizError
from seqviz.systems.qwen_vl.schema import Options

_MAX_ASPECT_RATIO = 200


class Grid(NamedTuple):
    """One row of `image_grid_thw` or `video_grid_thw`. It counts patches, before they are merged into tokens."""

    frames: int  # steps, each of which merges `temporal_patch_size` frames
    height: int
    width: int


def image_grid(height: int, width: int, options: Options) -> Grid:
    return Grid(1, *_resized_patches(height, width, 1, options.min_pixels, options.max_pixels, options))


def video_grid(frames: int, height: int, width: int, options: Options) -> Grid:
    frames_per_step = options.temporal_patch_size
    steps = math.ceil(frames / frames_per_step)  # the processor repeats the last frame to fill the last step
    limits = (options.video_min_pixels, options.video_max_pixels)
    if not options.writes_timestamps:
        return Grid(steps, *_resized_patches(height, width, 1, *limits, options))
    if frames < frames_per_step:
        raise SeqvizError(
            f"Qwen3-VL refuses a video of under {frames_per_step} frames. Give more, or make it an image."
        )
    token_side = options.patch_size * options.spatial_merge_size
    if min(height, width) < token_side:
        growth = token_side / min(height, width)
        height, width = int(height * growth), int(width * growth)
    # Qwen3-VL's limits apply to the pixels of the whole video, not to those of each frame.
    return Grid(steps, *_resized_patches(height, width, steps * frames_per_step, *limits, options))


def _resized_patches(
    height: int, width: int, frames: int, min_pixels: int, max_pixels: int, options: Options
) -> tuple[int, int]:
    """Return the height and width in patches, as the processor's `smart_resize` chooses them.

    Each side is rounded to a whole number of tokens. If the pixels of `frames` such frames then lie outside the
    limits, the picture is scaled to fit them, keeping its aspect ratio.
    """
    if max(height, width) > _MAX_ASPECT_RATIO * min(height, width):
        raise SeqvizError(
            f"the processor refuses {height}×{width} pixels. Keep the sides within {_MAX_ASPECT_RATIO} to 1."
        )
    merge = options.spatial_merge_size
    token_side = options.patch_size * merge  # in pixels
    pixels = frames * height * width
    rows, columns = round(height / token_side), round(width / token_side)
    rounded_pixels = frames * rows * columns * token_side**2
    if rounded_pixels > max_pixels:
        shrink = math.sqrt(pixels / max_pixels)
        rows, columns = (max(1, math.floor(side / shrink / token_side)) for side in (height, width))
    elif rounded_pixels < min_pixels:
        growth = math.sqrt(min_pixels / pixels)
        rows, columns = (math.ceil(side * growth / token_side) for side in (height, width))
    return rows * merge, columns * merge
