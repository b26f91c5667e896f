"""Stripes, and whatever else has no closed form: tiles of bits, each stored once however often it occurs."""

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
    """Tile n repeats along both axes, over all keys and over the queries from n << SPAN_BITS on.

    So a block chooses its tile by its origin, and any number of tiles are counted in one pass.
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
        """Allowed pairs with query < q and key < k, from the first query of q's tile. Arguments broadcast."""
        # An edge is taken as the end of the repeat before it, so that a single tile has no repeats.
        own = q & (2**SPAN_BITS - 1)
        tile, down, across = q >> SPAN_BITS, np.maximum(own - 1, 0) // self.height, np.maximum(k - 1, 0) // self.width
        row, column = own - down * self.height, k - across * self.width
        rows, columns = self._margins
        total = self._corners(tile, row, column).astype(np.int64)
        if across.any():
            total += (down * rows[tile, -1] + rows[tile, row]) * across
        if down.any():
            total += down * columns[tile, column]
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
        """[len(q), *shape]: the pairs from each (q, k) on."""
        tile, _, row = self.place(q)
        rows = self.bits[tile[:, None], (row[:, None] + np.arange(shape[0])) % self.height]
        columns = (k[:, None] + np.arange(shape[1])) % self.width
        return np.take_along_axis(unpacked(rows, self.width), columns[:, None], axis=2)

    def _corners(self, tile: Ints, row: Ints, column: Ints) -> Sums:
        if len(self.bits) <= _SUMS_KEPT:
            return self._sums.reshape(-1).take((tile * (self.height + 1) + row) * (self.width + 1) + column)
        tile, row, column = np.broadcast_arrays(tile, row, column)
        rows, columns = self._margins
        found = np.where(row == self.height, columns[tile, column], rows[tile, row] * (column == self.width))
        inside = (row % self.height > 0) & (column % self.width > 0)
        tile, row, column = tile[inside], row[inside], column[inside]
        values, order = np.empty(len(tile), dtype=np.uint16), np.argsort(tile, kind="stable")
        used, starts = np.unique(tile[order], return_index=True)
        for first, part in enumerate(np.split(order, starts[_SUMS_AT_ONCE::_SUMS_AT_ONCE])):
            chosen = used[first * _SUMS_AT_ONCE : (first + 1) * _SUMS_AT_ONCE]
            values[part] = self._sums_of(chosen)[np.searchsorted(chosen, tile[part]), row[part], column[part]]
        found[inside] = values
        return found

    def _sums_of(self, tiles: Ints) -> Sums:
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
            own = slice(first, first + _SUMS_AT_ONCE)
            allowed = unpacked(self.bits[own], self.width)
            rows[own, 1:] = allowed.sum(axis=2, dtype=np.uint16).cumsum(axis=1)
            columns[own, 1:] = allowed.sum(axis=1, dtype=np.uint16).cumsum(axis=1)
        return rows, columns
