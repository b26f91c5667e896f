"""Building blocks from tiles of bits, and the operations on masks that have to look at single bits."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from seqviz.core import limits
from seqviz.core.masks.bitmaps import SPAN_BITS, TILE, Bitmaps, Bits, packed, unpacked
from seqviz.core.masks.blocks import NO_GRID, Blocks, Reason
from seqviz.core.run_lengths import Bools, Ints, expand_runs, ints

MOST_BITMAPS = 2**17
MOST_BLOCKS = 10_000_000
WHOLE, NOTHING = -1, -2
_TILES_AT_ONCE = 256
_REMEDY = "This mask has little structure. Take a shorter part of it."


class Tiler:
    """Builds blocks from tiles. Equal tiles share their bits, and equal neighbours are joined into one block.

    Pass the tiles' bits to `numbers`, pass those numbers with the tiles' rectangles to `add`, and then call `blocks`.
    """

    def __init__(self, height: int = TILE, width: int = TILE) -> None:
        self.height, self.width = height, width
        self._numbers: dict[bytes, int] = {}
        self._parts = [np.zeros((6, 0), dtype=np.int64)]
        self._count = 0

    def numbers(self, bits: Bits) -> Ints:
        """Number tiles [tiles, height, bytes] so that equal ones match. A full one is WHOLE, an empty one NOTHING."""
        flat = bits.reshape(len(bits), -1)
        numbers = np.where(flat.max(axis=1) > 0, WHOLE, NOTHING)
        filled = np.flatnonzero(numbers == WHOLE)
        ones = np.tile(packed(np.ones(self.width, dtype=bool)), self.height)
        for tile in filled[(flat[filled] != ones).any(axis=1)].tolist():
            numbers[tile] = self._numbers.setdefault(flat[tile].tobytes(), len(self._numbers))
        limits.require_within(len(self._numbers), MOST_BITMAPS, "distinct tiles", _REMEDY)
        return numbers

    def add(self, q0: Ints, q1: Ints, k0: Ints, k1: Ints, numbers: ArrayLike, reason: ArrayLike = Reason.GIVEN) -> None:
        """Add rectangles, each holding the numbered tile from the tile's corner on. A WHOLE one may have any size."""
        table = np.stack(np.broadcast_arrays(q0, q1, k0, k1, ints(numbers), ints(reason)))
        self._parts.append(_joined(table[:, table[4] != NOTHING], 2, self.width))
        self._count += self._parts[-1].shape[1]
        limits.require_within(self._count, MOST_BLOCKS, "blocks", _REMEDY)

    def blocks(self) -> Blocks:
        table = _joined(np.concatenate(self._parts, axis=1), 2, self.width)
        q0, q1, k0, k1, number, reason = _joined(table, 0, self.height)
        plain = Blocks.of(q0, q1, k0, k1, reason)
        if not self._numbers:
            return plain
        bits = np.frombuffer(b"".join(self._numbers), dtype=np.uint8).reshape(len(self._numbers), self.height, -1)
        tiled = number != WHOLE
        return replace(
            plain,
            grid=np.where(tiled, 0, NO_GRID),
            q_origin=np.where(tiled, q0 - (number << SPAN_BITS), 0),
            k_origin=np.where(tiled, k0, 0),
            grids=(Bitmaps(bits, self.width),),
        )


def _joined(table: Ints, axis: int, period: int) -> Ints:
    """Join neighbouring rectangles that hold the same tile.

    `table` is [6, rectangles], with the rows q0, q1, k0, k1, tile and reason. `axis` is 0 to join along the queries and
    2 to join along the keys. `period` is a tile's size on that axis: a pattern only continues after whole repeats.
    """
    if not table.shape[1]:
        return table
    table = table[:, np.lexsort((table[axis], table[3 - axis], table[2 - axis]))]
    start, stop, alike = table[axis], table[axis + 1], table[[2 - axis, 3 - axis, 4, 5]]
    in_step = (table[4] == WHOLE) | ((stop - start) % period == 0)
    goes_on = (alike[:, 1:] == alike[:, :-1]).all(axis=0) & (start[1:] == stop[:-1]) & in_step[:-1]
    joined = table[:, np.append(True, ~goes_on)]
    joined[axis + 1] = stop[np.append(~goes_on, True)]
    return joined


def in_tiles(blocks: Blocks, height: int, width: int) -> tuple[Ints, Blocks]:
    """Cut each block, from its corner, into pieces of at most this size. Returns each piece's block, and the pieces."""
    block, place = expand_runs(-((blocks.q0 - blocks.q1) // height))
    rows = blocks[block]
    top = rows.q0 + place * height
    rows = rows.cut(top, top + height, rows.k0, rows.k1)
    # Whole tiles beyond a diagonal are passed over, so that a narrow band stays cheap.
    first = np.maximum(rows.q0 + rows.floor - rows.k0, 0) // width
    last = -((rows.k0 - np.minimum(rows.k1, rows.q1 + rows.diagonal)) // width)
    counts = np.maximum(last - first, 0)
    limits.require_within(int(counts.sum()), MOST_BLOCKS, "tiles", _REMEDY)
    row, place = expand_runs(counts)
    pieces = rows[row]
    left = pieces.k0 + (first[row] + place) * width
    return block[row], pieces.cut(pieces.q0, pieces.q1, left, left + width)


def bitwise_intersection(a: Blocks, b: Blocks) -> Blocks:
    """Intersect block i of `a` with block i of `b`, tile by tile. The result keeps the reasons of `a`."""
    if not len(a):
        return a
    both = a.meeting(b)
    height, width = (int(np.clip(side.max(), 1, TILE)) for side in (both.q1 - both.q0, both.k1 - both.k0))
    pair, pieces = in_tiles(both, height, width)
    # A piece's bits follow from its diagonal, floor and size, and from where it starts in the two grids. Pieces that
    # agree in all of those are worked out once.
    corner_offset, rows, columns = pieces.k0 - pieces.q0, pieces.q1 - pieces.q0, pieces.k1 - pieces.k0
    diagonal, floor = (
        np.minimum(pieces.diagonal - corner_offset, columns - 1),
        np.maximum(pieces.floor - corner_offset, 1 - rows),
    )
    key = np.stack([diagonal, floor, rows, columns, *_phase(a[pair], pieces), *_phase(b[pair], pieces)], axis=1)
    distinct, which = np.unique(key, axis=0, return_inverse=True)

    tiler, numbers = Tiler(height, width), [ints([])]
    q, k = np.arange(height)[:, None], np.arange(width)
    for part in _parts(len(distinct)):
        diagonal, floor, rows, columns = distinct[part, :4].T[:, :, None, None]
        inside = (q < rows) & (k < columns)
        allowed = inside & (k - q <= diagonal) & (k - q >= floor)
        for side, phase in ((a, distinct[part, 4:7]), (b, distinct[part, 7:])):
            _keep_in_grids(allowed, side, phase)
        # A short piece that is full is a whole rectangle, like any other.
        allowed[(allowed == inside).all(axis=(1, 2))] = True
        numbers.append(tiler.numbers(packed(allowed)))
    tiler.add(pieces.q0, pieces.q1, pieces.k0, pieces.k1, np.concatenate(numbers)[which.ravel()], pieces.reason)
    return tiler.blocks()


def _phase(blocks: Blocks, pieces: Blocks) -> tuple[Ints, Ints, Ints]:
    """Return each piece's grid, and the query and key in it at which the piece starts, ignoring a bitmap's repeats."""
    q, k = (pieces.q0 - blocks.q_origin) * blocks.gridded, (pieces.k0 - blocks.k_origin) * blocks.gridded
    for grid, members in blocks.by_grid():
        if isinstance(grid, Bitmaps):
            tile, _, row = grid.place(q[members])
            q[members], k[members] = (tile << SPAN_BITS) + row, k[members] % grid.width
    return blocks.grid, q, k


def _keep_in_grids(allowed: Bools, blocks: Blocks, phase: Ints) -> None:
    """Clear the pairs of `allowed` [pieces, height, width] that the grids block. `phase` [pieces, 3] is `_phase`'s."""
    _, height, width = allowed.shape
    number, q, k = phase.T
    for grid_number in np.unique(number[number != NO_GRID]):
        grid, members = blocks.grids[grid_number], np.flatnonzero(number == grid_number)
        if isinstance(grid, Bitmaps):
            allowed[members] &= grid.window(q[members], k[members], (height, width))
            continue
        for piece in members:
            edges = (
                np.minimum(corner[piece] + np.arange(side + 1), grid.size) for corner, side in ((q, height), (k, width))
            )
            allowed[piece] &= np.diff(np.diff(grid.table(*edges), axis=0), axis=1) > 0


def allowed_at(blocks: Blocks, which: Ints, q: Ints, k: Ints) -> Bools:
    """Say whether block `which` allows the pair (q, k), which lies in its rectangle. The three arguments broadcast."""
    allowed = (k - q <= blocks.diagonal[which]) & (k - q >= blocks.floor[which])
    grid_numbers = blocks.grid[which]
    for number in np.unique(grid_numbers[grid_numbers != NO_GRID]):
        grid, chosen = blocks.grids[number], np.broadcast_to(grid_numbers == number, allowed.shape)
        row = np.broadcast_to(q - blocks.q_origin[which], allowed.shape)[chosen]
        column = np.broadcast_to(k - blocks.k_origin[which], allowed.shape)[chosen]
        if isinstance(grid, Bitmaps):
            tile, _, row = grid.place(row)
            byte, bit = np.divmod(column % grid.width, 8)
            allowed[chosen] &= (grid.bits[tile, row, byte] >> bit) & 1 == 1
            continue
        for axis, x, y in zip(
            grid.axes, np.unravel_index(row, grid.shape), np.unravel_index(column, grid.shape), strict=True
        ):
            allowed[chosen] &= (axis.lo[x] <= y) & (y < axis.hi[x]) & ((y - x) % axis.dilation == 0)
    return allowed


def seen_in_bitmaps(blocks: Blocks, queries: Bools) -> Bools:
    """The keys that any marked query sees through these blocks, all of which hold bitmaps."""
    seen = np.zeros(len(queries), dtype=bool)
    for grid, members in blocks.by_grid():
        assert isinstance(grid, Bitmaps)
        _, pieces = in_tiles(blocks[members], grid.height, grid.width)
        for part in _parts(len(pieces), 16 * _TILES_AT_ONCE):
            group = pieces[part]
            q, k = group.q0[:, None] + np.arange(grid.height), group.k0[:, None] + np.arange(grid.width)
            tile, _, row = grid.place(q - group.q_origin[:, None])
            is_marked = (q < group.q1[:, None]) & queries[np.minimum(q, len(queries) - 1)]
            keys = unpacked(np.bitwise_or.reduce(grid.bits[tile, row] * is_marked[:, :, None], axis=1), grid.width)
            keys = np.take_along_axis(keys, (k - group.k_origin[:, None]) % grid.width, axis=1)
            seen[k[keys & (k < group.k1[:, None])]] = True
    return seen


def _parts(count: int, size: int = _TILES_AT_ONCE) -> Iterator[slice]:
    return (slice(first, first + size) for first in range(0, count, size))
