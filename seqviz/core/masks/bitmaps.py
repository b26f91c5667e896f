"""Patterns that no formula describes, stored as tiles of bits. A tile is stored once, however often it occurs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from seqviz.core.run_lengths import Bools, Ints

Bits = NDArray[np.uint8]
Sums = NDArray[np.uint16]

TILE = 128
SPAN_BITS = 32
# A tile's prefix sums are 16 times its bits, so they are kept only for this many tiles.
_SUMS_KEPT = 2048
_SUMS_AT_ONCE = 256


def packed(allowed: Bools) -> Bits:
    return np.packbits(allowed, axis=-1, bitorder="little")


def unpacked(bits: Bits, width: int) -> Bools:
    return np.unpackbits(bits, axis=-1, count=width, bitorder="little").view(bool)


@dataclass(frozen=True, eq=False)
class Bitmaps:
    """A set of equally sized tiles, which blocks use as their grid.

    The tiles lie on an imaginary mask. Tile n fills its queries from `n << SPAN_BITS` on, repeating down and across.
    A block picks a tile by setting its `q_origin` so that its queries fall in that range. That way, blocks with any
    number of different tiles share one grid, and are counted in one pass.
    """

    bits: Bits  # [tiles, height, bytes]
    width: int

    def __post_init__(self) -> None:
        _, height, size = self.bits.shape
        if not (0 < height <= TILE and 0 < self.width <= TILE and size == -(-self.width // 8)):
            raise ValueError("These bits are no tiles.")

    @property
    def height(self) -> int:
        return self.bits.shape[1]

    def place(self, q: Ints) -> tuple[Ints, Ints, Ints]:
        """For each query: its tile, how often that has repeated, and its row in it."""
        repeats, row = np.divmod(q & (2**SPAN_BITS - 1), self.height)
        return q >> SPAN_BITS, repeats, row

    def below(self, q: Ints, k: Ints) -> Ints:
        """Count the allowed pairs with query < q and key < k, from the start of q's tile. Arguments broadcast."""
        tile, q_in_span = q >> SPAN_BITS, q & (2**SPAN_BITS - 1)
        # The whole repeats above and to the left. An edge counts as the end of the repeat before it, so that a block
        # of a single tile has none.
        down = np.maximum(q_in_span - 1, 0) // self.height
        across = np.maximum(k - 1, 0) // self.width
        row, column = q_in_span - down * self.height, k - across * self.width
        above_row, left_of_column = self._margins
        total = self._corners(tile, row, column).astype(np.int64)
        if across.any():
            total += (down * above_row[tile, -1] + above_row[tile, row]) * across
        if down.any():
            total += down * left_of_column[tile, column]
        return total

    def table(self, q: Ints, k: Ints) -> Ints:
        """`below` for every q with every k. The queries share one tile."""
        tile, down, row = self.place(q)
        across, column = np.divmod(k, self.width)
        sums = self._sums[tile[0]] if len(self.bits) <= _SUMS_KEPT else self._sums_of(tile[:1])[0]
        strips = (sums[row] + down[:, None] * sums[-1]).astype(np.int64, copy=False)
        result = strips.take(column, axis=1)
        if across.any():
            result += strips[:, -1:] * across
        return result

    def window(self, q: Ints, k: Ints, shape: tuple[int, int]) -> Bools:
        """Read the rectangle of this shape whose corner is at each (q, k), as bools [len(q), *shape]."""
        tile, _, row = self.place(q)
        rows = self.bits[tile[:, None], (row[:, None] + np.arange(shape[0])) % self.height]
        columns = (k[:, None] + np.arange(shape[1])) % self.width
        return np.take_along_axis(unpacked(rows, self.width), columns[:, None], axis=2)

    def _corners(self, tile: Ints, row: Ints, column: Ints) -> Sums:
        """Count the allowed pairs of each tile that lie above `row` and to the left of `column`."""
        if len(self.bits) <= _SUMS_KEPT:
            return self._sums.reshape(-1).take((tile * (self.height + 1) + row) * (self.width + 1) + column)
        # There are too many tiles to keep their sums. The margins answer for corners on a tile's border, and the sums
        # for the other corners are computed a few tiles at a time.
        tile, row, column = np.broadcast_arrays(tile, row, column)
        rows, columns = self._margins
        counts = np.where(row == self.height, columns[tile, column], rows[tile, row] * (column == self.width))
        inside = (row % self.height > 0) & (column % self.width > 0)
        tile, row, column = tile[inside], row[inside], column[inside]
        values, order = np.empty(len(tile), dtype=np.uint16), np.argsort(tile, kind="stable")
        used, starts = np.unique(tile[order], return_index=True)
        for group, part in enumerate(np.split(order, starts[_SUMS_AT_ONCE::_SUMS_AT_ONCE])):
            chosen = used[group * _SUMS_AT_ONCE : (group + 1) * _SUMS_AT_ONCE]
            values[part] = self._sums_of(chosen)[np.searchsorted(chosen, tile[part]), row[part], column[part]]
        counts[inside] = values
        return counts

    def _sums_of(self, tiles: Ints) -> Sums:
        """Compute the 2D prefix sums of these tiles, as [tiles, height + 1, width + 1]."""
        sums = np.zeros((len(tiles), self.height + 1, self.width + 1), dtype=np.uint16)
        np.cumsum(unpacked(self.bits[tiles], self.width), axis=2, dtype=np.uint16, out=sums[:, 1:, 1:])
        return np.cumsum(sums, axis=1, dtype=np.uint16, out=sums)

    @cached_property
    def _sums(self) -> Sums:
        return self._sums_of(np.arange(len(self.bits)))

    @cached_property
    def _margins(self) -> tuple[Sums, Sums]:
        """Each tile's pairs above each row, and left of each column."""
        rows, columns = (np.zeros((len(self.bits), side + 1), dtype=np.uint16) for side in (self.height, self.width))
        for first in range(0, len(self.bits), _SUMS_AT_ONCE):
            tiles = slice(first, first + _SUMS_AT_ONCE)
            allowed = unpacked(self.bits[tiles], self.width)
            rows[tiles, 1:] = allowed.sum(axis=2, dtype=np.uint16).cumsum(axis=1)
            columns[tiles, 1:] = allowed.sum(axis=1, dtype=np.uint16).cumsum(axis=1)
        return rows, columns
