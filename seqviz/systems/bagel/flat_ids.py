"""Flat 2D ids, which give each patch of an image its entry in a square table of position embeddings.

An image is either placed in the table's top left corner (extrapolated), or stretched over the whole table
(interpolated). For an image of 2×2 patches and a table of 4×4 entries, the ids are:

    extrapolated   0 1     interpolated   0  2
                   4 5                    8 10
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.core.run_lengths import Ints
from seqviz.core.validation.fields import Size, StrictModel
from seqviz.core.validation.messages import validated

if TYPE_CHECKING:
    import torch


def flat_ids(row: Any, column: Any, height: Any, width: Any, side: int, interpolate: bool) -> Any:
    """Compute the id of the patch at `row` and `column`. The arguments may be integers, arrays or tensors."""
    if interpolate:
        # Integer arithmetic is exact, where floats would put some rows one entry too low.
        row, column = row * side // height, column * side // width
    return row * side + column


@dataclass(frozen=True)
class IdGrid:
    """An image of `height` by `width` patches on a table of `side` by `side` entries."""

    height: int
    width: int
    side: int
    interpolate: bool

    def ids(self, rows: Ints, columns: Ints) -> Ints:
        """Compute the ids of the patches in these rows and columns, as [len(rows), len(columns)]."""
        return flat_ids(rows[:, None], columns[None], self.height, self.width, self.side, self.interpolate)

    def uses(self) -> Ints:
        """Count the patches that read each entry of the table, as [side, side], without listing the patches."""
        side = self.side
        if self.interpolate:
            return np.outer(_lines_per_entry(self.height, side), _lines_per_entry(self.width, side))
        # An image row that is wider than the table wraps onto the table's next rows. So entry (r, c) is read by patch
        # (r - k, c + k * side), for each number of wraps k that leaves that patch inside the image.
        row, column = np.arange(side)[:, None], np.arange(side)
        fewest_wraps = np.maximum(0, row - self.height + 1)
        most_wraps = np.minimum(row, (self.width - 1 - column) // side)
        return np.maximum(0, most_wraps - fewest_wraps + 1)

    def faults(self) -> tuple[int, int]:
        """Count the patches whose id is past the table's end, and the patches that share an entry with another."""
        uses = self.uses()
        return self.height * self.width - int(uses.sum()), int(uses[uses > 1].sum())


def _lines_per_entry(lines: int, side: int) -> Ints:
    """Count how many of an image's rows (or columns) are interpolated onto each of the table's."""
    first_line = (np.arange(side + 1) * lines + side - 1) // side  # rounded up
    return np.diff(first_line)


class _Arguments(StrictModel):
    img_h: Size
    img_w: Size
    patch_size: Size
    max_num_patches_per_side: Size


def get_flattened_position_ids_extrapolate(
    img_h: int, img_w: int, patch_size: int, max_num_patches_per_side: int
) -> "torch.Tensor":
    """Compute an image's flat 2D ids, with the image placed in the top left corner of the table of embeddings.

    Args:
        img_h: The image's height in pixels. Pixels past the last whole patch are ignored.
        img_w: The image's width in pixels.
        patch_size: The side of a patch in pixels.
        max_num_patches_per_side: The side of the square table of position embeddings.

    Returns:
        An int64 tensor of shape [patches], in row-major order. A patch's id is
        `row * max_num_patches_per_side + column`.

    Raises:
        SeqvizError: If an argument is not a positive integer, or the image has no whole patch or too many.

    Example:
        >>> from seqviz.bagel import get_flattened_position_ids_extrapolate
        >>> get_flattened_position_ids_extrapolate(28, 42, patch_size=14, max_num_patches_per_side=10).tolist()
        [0, 1, 2, 10, 11, 12]
    """
    return _image_ids(img_h, img_w, patch_size, max_num_patches_per_side, interpolate=False)


def get_flattened_position_ids_interpolate(
    img_h: int, img_w: int, patch_size: int, max_num_patches_per_side: int
) -> "torch.Tensor":
    """Compute an image's flat 2D ids, with the image stretched over the whole table of embeddings.

    Row `i` of `n` reads the table's row `i * max_num_patches_per_side // n`, and columns do likewise.

    Args:
        img_h: The image's height in pixels. Pixels past the last whole patch are ignored.
        img_w: The image's width in pixels.
        patch_size: The side of a patch in pixels.
        max_num_patches_per_side: The side of the square table of position embeddings.

    Returns:
        An int64 tensor of shape [patches], in row-major order.

    Raises:
        SeqvizError: If an argument is not a positive integer, or the image has no whole patch or too many.

    Example:
        >>> from seqviz.bagel import get_flattened_position_ids_interpolate
        >>> get_flattened_position_ids_interpolate(28, 42, patch_size=14, max_num_patches_per_side=10).tolist()
        [0, 3, 6, 50, 53, 56]
    """
    return _image_ids(img_h, img_w, patch_size, max_num_patches_per_side, interpolate=True)


def _image_ids(img_h: int, img_w: int, patch_size: int, side: int, *, interpolate: bool) -> "torch.Tensor":
    import torch

    arguments = {"img_h": img_h, "img_w": img_w, "patch_size": patch_size, "max_num_patches_per_side": side}
    given = validated(_Arguments, arguments)
    height, width = given.img_h // given.patch_size, given.img_w // given.patch_size
    if not height or not width:
        raise SeqvizError(
            f"{given.img_h}×{given.img_w} pixels is less than one patch. Give at least {given.patch_size} a side."
        )
    limits.require_within(height * width, limits.TOKENS, "patches", "Use a smaller image or a larger patch.")
    grid = IdGrid(height, width, given.max_num_patches_per_side, interpolate)
    return torch.from_numpy(grid.ids(np.arange(height), np.arange(width)).reshape(-1))
