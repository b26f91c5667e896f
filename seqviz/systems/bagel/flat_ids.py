"""Flat 2D ids: each patch's entry in a square table of position embeddings."""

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
    """For integers, arrays or tensors alike. Integer arithmetic, since floats round some rows down."""
    if interpolate:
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
        """[len(rows), len(columns)]."""
        return flat_ids(rows[:, None], columns[None], self.height, self.width, self.side, self.interpolate)

    def uses(self) -> Ints:
        """[side, side]: how many patches read each entry."""
        side, line = self.side, np.arange(self.side)
        if self.interpolate:
            return np.outer(*(np.diff(-(-np.arange(side + 1) * n // side)) for n in (self.height, self.width)))
        # A row that is wider than the table wraps onto the table's next rows, once for each `side` columns.
        fewest = np.maximum(0, line - self.height + 1)[:, None]
        most = np.minimum(line[:, None], (self.width - 1 - line) // side)
        return np.maximum(0, most - fewest + 1)

    def faults(self) -> tuple[int, int]:
        """The patches whose id is past the table's end, and those in the table that share their entry."""
        uses = self.uses()
        return self.height * self.width - int(uses.sum()), int(uses[uses > 1].sum())


class _Arguments(StrictModel):
    img_h: Size
    img_w: Size
    patch_size: Size
    max_num_patches_per_side: Size


def get_flattened_position_ids_extrapolate(
    img_h: int, img_w: int, patch_size: int, max_num_patches_per_side: int
) -> "torch.Tensor":
    """int64 [patches], row-major: row · max_num_patches_per_side + column."""
    return _image_ids(img_h, img_w, patch_size, max_num_patches_per_side, interpolate=False)


def get_flattened_position_ids_interpolate(
    img_h: int, img_w: int, patch_size: int, max_num_patches_per_side: int
) -> "torch.Tensor":
    """The same with the image stretched over the whole table: row i of n becomes floor(i · side / n)."""
    return _image_ids(img_h, img_w, patch_size, max_num_patches_per_side, interpolate=True)


def _image_ids(*arguments: int, interpolate: bool) -> "torch.Tensor":
    import torch

    given = validated(_Arguments, dict(zip(_Arguments.model_fields, arguments, strict=True)))
    height, width = given.img_h // given.patch_size, given.img_w // given.patch_size
    if not height or not width:
        raise SeqvizError(
            f"{given.img_h}×{given.img_w} pixels is less than one patch. Give at least {given.patch_size} a side."
        )
    limits.require_within(height * width, limits.TOKENS, "patches", "Use a smaller image or a larger patch.")
    grid = IdGrid(height, width, given.max_num_patches_per_side, interpolate)
    return torch.from_numpy(grid.ids(np.arange(height), np.arange(width)).reshape(-1))
