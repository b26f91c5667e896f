"""Counting exactly how many pairs a mask allows in each cell of a raster, such as the pixels of an image.

The cost grows with the number of cells and blocks, and never with the number of tokens.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from seqviz.core.masks.blocks import Blocks, sloped_area
from seqviz.core.run_lengths import Ints, expand_runs, find_run, ints, run_starts

# Bounds the temporaries when many tall blocks each cross many rows of cells.
_STRIPS_AT_ONCE = 1_000_000
# Grid blocks over fewer cells than this are counted together.
_FEW_CELLS, _FEW_CELLS_OF_BITS = 64, 2048
_CELLS_AT_ONCE = 2**16


def count_cells(blocks: Blocks, q_edges: Ints, k_edges: Ints) -> Ints:
    """Count the allowed pairs in each cell, as [len(q_edges) − 1, len(k_edges) − 1]. Edges must strictly increase."""
    counts = np.zeros((len(q_edges) - 1, len(k_edges) - 1), dtype=np.int64)
    row, column = find_run(q_edges[:-1], blocks.q0), find_run(k_edges[:-1], blocks.k0)
    in_one_cell = (row >= 0) & (column >= 0) & (blocks.q1 <= q_edges[row + 1]) & (blocks.k1 <= k_edges[column + 1])
    in_rows = (blocks.q0 < q_edges[-1]) & (blocks.q1 > q_edges[0])
    spanning = blocks[np.flatnonzero(in_rows & ~in_one_cell)].within(q_edges[0], q_edges[-1], k_edges[0], k_edges[-1])
    gridded = spanning.gridded
    _count_plain(counts, spanning[~gridded] if gridded.any() else spanning, q_edges, k_edges)
    if gridded.any():
        _count_grids(counts, spanning[gridded], q_edges, k_edges)
    np.add.at(counts.reshape(-1), (row * counts.shape[1] + column)[in_one_cell], blocks.areas[in_one_cell])
    return counts


def _cell_range(edges: Ints, start: Ints, stop: Ints) -> tuple[Ints, Ints]:
    """The first cell that each run touches, and how many it touches."""
    first = find_run(edges, start)
    return first, find_run(edges, stop - 1) + 1 - first


def _count_plain(counts: Ints, blocks: Blocks, q_edges: Ints, k_edges: Ints) -> None:
    """Count the blocks that have no grid into `counts`, which must be all zeros.

    Each block is cut into one strip for each row of cells. A strip covers a run of cells completely, and a few more in
    part. For the run, its height is added at the first cell and subtracted after the last, so one cumulative sum fills
    all the runs at once. The partly covered cells are added afterwards.
    """
    if not len(blocks):
        return
    signs = np.ones(len(blocks), dtype=np.int64)
    banded = blocks.banded
    if banded.any():
        # A band is all that lies under its diagonal, less all that lies under its floor.
        under = blocks[banded]
        blocks = Blocks.join(blocks, replace(under, diagonal=under.floor - 1, floor=-under.q1).trimmed())
        signs = np.append(signs, np.full(len(blocks) - len(signs), -1))
    columns = counts.shape[1]
    flat = counts.reshape(-1)
    first_row, rows = _cell_range(q_edges, blocks.q0, blocks.q1)
    batch = np.cumsum(rows) // _STRIPS_AT_ONCE
    partial = []
    for number in np.unique(batch):
        chosen = np.flatnonzero(batch == number)
        strip, place = expand_runs(rows[chosen])
        block = chosen[strip]
        row = first_row[block] + place
        q0, q1 = np.maximum(blocks.q0[block], q_edges[row]), np.minimum(blocks.q1[block], q_edges[row + 1])
        k0, k1, diagonal = blocks.k0[block], blocks.k1[block], blocks.diagonal[block]

        first, touched = _cell_range(k_edges, k0, np.minimum(k1, q1 + diagonal))
        whole_from = first + (k_edges[first] < k0)
        whole_to = np.maximum(find_run(k_edges, np.minimum(k1, q0 + diagonal + 1)), whole_from)
        for edge, sign in ((whole_from, 1), (whole_to, -1)):
            inside = edge < columns
            np.add.at(flat, (row * columns + edge)[inside], (sign * signs[block] * (q1 - q0))[inside])

        cell, place = expand_runs(ints(touched - (whole_to - whole_from)))
        column = first[cell] + place
        column += np.where(column >= whole_from[cell], (whole_to - whole_from)[cell], 0)
        left, right = np.maximum(k0[cell], k_edges[column]), np.minimum(k1[cell], k_edges[column + 1])
        areas = sloped_area(q0[cell], q1[cell], left, right, diagonal[cell])
        partial.append((row[cell] * columns + column, signs[block[cell]] * areas))
    np.cumsum(counts, axis=1, out=counts)
    counts *= np.diff(k_edges)
    for cells, areas in partial:
        np.add.at(flat, cells, areas)


def _count_grids(counts: Ints, blocks: Blocks, q_edges: Ints, k_edges: Ints) -> None:
    """Add the blocks that have a grid to `counts`, from the grid's prefix sums at the corners of the cells."""
    row, rows = _cell_range(q_edges, blocks.q0, blocks.q1)
    column, columns = _cell_range(k_edges, blocks.k0, blocks.k1)
    few = rows * columns < np.where(blocks.bitmapped, _FEW_CELLS_OF_BITS, _FEW_CELLS)

    for alike in _alike(np.flatnonzero(few), blocks.grid, rows, columns):
        group, first = blocks[alike], alike[0]
        # Blocks lie along the last axis, which is the long one.
        edge_rows = row[alike] + np.arange(rows[first] + 1)[:, None]  # [rows + 1, blocks]
        edge_columns = column[alike] + np.arange(columns[first] + 1)[:, None]  # [columns + 1, blocks]
        q = np.clip(q_edges[edge_rows], group.q0, group.q1) - group.q_origin
        k = np.clip(k_edges[edge_columns], group.k0, group.k1) - group.k_origin
        cells = np.diff(np.diff(group.grids[group.grid[0]].below(q[:, None], k[None]), axis=0), axis=1)
        np.add.at(
            counts.reshape(-1), (edge_rows[:-1, None] * counts.shape[1] + edge_columns[:-1]).ravel(), cells.ravel()
        )

    for block in np.flatnonzero(~few):
        top, bottom, left, right = row[block], row[block] + rows[block], column[block], column[block] + columns[block]
        q = np.clip(q_edges[top : bottom + 1], blocks.q0[block], blocks.q1[block]) - blocks.q_origin[block]
        k = np.clip(k_edges[left : right + 1], blocks.k0[block], blocks.k1[block]) - blocks.k_origin[block]
        strips = np.diff(blocks.grids[blocks.grid[block]].table(q, k), axis=0)
        cells = counts[top:bottom, left:right]
        cells += strips[:, 1:]
        cells -= strips[:, :-1]


def _alike(numbers: Ints, grid: Ints, rows: Ints, columns: Ints) -> Iterator[Ints]:
    """Group the numbered blocks so that a group shares a grid and a shape in cells, and can be counted at once."""
    if not len(numbers):
        return
    key = ((grid * _FEW_CELLS_OF_BITS + rows) * _FEW_CELLS_OF_BITS + columns)[numbers]
    order = np.argsort(key, kind="stable")
    for group in np.split(numbers[order], run_starts(key[order])[1:]):
        step = _CELLS_AT_ONCE // int(rows[group[0]] * columns[group[0]])
        for first in range(0, len(group), step):
            yield group[first : first + step]
