"""The square tiles that a block-sparse kernel skips, masks or runs whole."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from seqviz.core.masks.blocks import HasBlocks
from seqviz.core.masks.counting import count_cells
from seqviz.core.run_lengths import Ints, ints, run_starts

EMPTY, PARTIAL, FULL = 0, 1, 2
_CELLS_AT_ONCE = 2**21


def tile_states(mask: HasBlocks, size: int, rows: range, columns: range) -> NDArray[np.uint8]:
    """Return EMPTY, PARTIAL or FULL for these rows and columns of tiles, which are `size` tokens a side.

    As in torch, a tile that reaches past the last token is never full.
    """
    states = np.zeros((len(rows), len(columns)), dtype=np.uint8)
    step = max(1, _CELLS_AT_ONCE // max(1, len(columns)))
    for top in range(0, len(rows), step):
        part = rows[top : top + step]
        blocks = mask.blocks.within(part.start * size, part.stop * size, columns.start * size, columns.stop * size)
        if len(blocks):
            used = range(int(blocks.k0.min()) // size, -(-int(blocks.k1.max()) // size))
            counts = count_cells(blocks, _edges(part, size), _edges(used, size))
            part_states = (counts > 0).view(np.uint8) + (counts == size * size).view(np.uint8)
            states[top : top + step, used.start - columns.start : used.stop - columns.start] = part_states
    return states


def _edges(tiles: range, size: int) -> Ints:
    return np.arange(tiles.start, tiles.stop + 1) * size


@dataclass(frozen=True)
class TileCounts:
    empty: int
    partial: int
    full: int

    @property
    def total(self) -> int:
        return self.empty + self.partial + self.full


def count_tiles(mask: HasBlocks, size: int = 128) -> TileCounts:
    """Count the empty, partial and full tiles of the whole mask, without making a table of every tile.

    Between two block edges, the tiles of full rectangles are all alike, so they are counted as one cell.
    """
    tiles = -(-mask.length // size)
    blocks = mask.blocks[np.argsort(mask.blocks.q0, kind="stable")]
    partial = full = 0
    for top, bottom in _bands(blocks.q0 // size, tiles):
        part = blocks.within(top * size, bottom * size, 0, mask.length)
        if not len(part):
            continue
        uneven = part.gridded | part.sloped | part.banded
        q_edges = _distinct_edges(part.q0, part.q1, uneven, size)
        k_edges = _distinct_edges(part.k0, part.k1, uneven, size)
        step = max(1, _CELLS_AT_ONCE // len(k_edges))
        for first in range(0, len(q_edges) - 1, step):
            edges = q_edges[first : first + step + 1]
            counts = count_cells(part, edges * size, k_edges * size)
            tiles_in_cell = np.outer(np.diff(edges), np.diff(k_edges))
            is_full = counts == tiles_in_cell * size * size
            full += int(tiles_in_cell[is_full].sum())
            partial += int(tiles_in_cell[(counts > 0) & ~is_full].sum())
    return TileCounts(tiles * tiles - partial - full, partial, full)


def _bands(first_rows: Ints, tiles: int) -> list[tuple[int, int]]:
    """Cut the rows of tiles into bands in which few blocks start, so that each band has few edges."""
    starts = first_rows[run_starts(first_rows)]
    edges = [0, *starts[run_starts(np.arange(len(starts)) // 128, starts // 512)][1:].tolist(), tiles]
    return list(pairwise(edges))


def _distinct_edges(start: Ints, stop: Ints, uneven: NDArray[np.bool_], size: int) -> Ints:
    """Find the tile edges at which the mask may change: around each block edge, and all through `uneven` blocks."""
    ends = np.concatenate([start, stop])
    spans = np.unique(np.stack([start[uneven] // size, -(-stop[uneven] // size)], axis=1), axis=0)
    return np.unique(np.concatenate([ends // size, -(-ends // size), *(np.arange(a, b) for a, b in spans), ints([])]))
