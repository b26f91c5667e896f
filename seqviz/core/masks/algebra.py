"""Exact operations on tables of blocks: moving tokens, dropping tokens, and intersecting two masks."""

from dataclasses import replace

import numpy as np

from seqviz.core import limits
from seqviz.core.masks.bitmaps import Bitmaps
from seqviz.core.masks.blocks import NO_GRID, Blocks
from seqviz.core.masks.tiling import WHOLE, Tiler, bitwise_intersection
from seqviz.core.masks.windows import Grid
from seqviz.core.run_lengths import (
    Bools,
    Ints,
    expand_runs,
    ints,
    kept_before,
    offsets,
    overlapping_runs,
    runs_to_flags,
)

# Past this many, the pieces of one grid are cheaper to count as runs of keys.
_PIECES_OF_A_GRID = 50_000


def move_tokens(blocks: Blocks, source: Ints, length: Ints, target: Ints) -> Blocks:
    """Move run i of the tokens, which has `length[i]` of them, from `source[i]` to `target[i]`.

    Queries and keys move alike. `source` must ascend. Tokens that are in no run are dropped.
    """
    whole = ~(blocks.gridded | blocks.sloped | blocks.banded)
    return Blocks.join(
        _moved_whole(blocks[whole], source, length, target), _moved_by_run(blocks[~whole], source, length, target)
    )


def _moved_whole(blocks: Blocks, source: Ints, length: Ints, target: Ints) -> Blocks:
    """Move full rectangles. One is cut only where its tokens are separated, however many runs it covers."""
    block, q0, q1 = _moved_spans(blocks.q0, blocks.q1, source, length, target)
    key_block, k0, k1 = _moved_spans(blocks.k0, blocks.k1, source, length, target)
    rows, columns = overlapping_runs(block, block + 1, key_block, key_block + 1)
    return Blocks.of(q0[rows], q1[rows], k0[columns], k1[columns], blocks.reason[block[rows]])


def _moved_spans(start: Ints, stop: Ints, source: Ints, length: Ints, target: Ints) -> tuple[Ints, Ints, Ints]:
    """Find where the tokens of each span go. Returns the span, start and stop of every unbroken piece, by span.

    Runs that keep their order and become neighbours form a chain. A span's part of a chain stays in one piece.
    """
    if not len(start) or not length.any():
        return ints([]), ints([]), ints([])
    order = np.flatnonzero(length)[np.argsort(target[length > 0], kind="stable")]
    source, length, target = source[order], length[order], target[order]
    is_first = np.append(True, (target[1:] != (target + length)[:-1]) | (source[1:] < source[:-1]))
    first, last = np.flatnonzero(is_first), np.flatnonzero(np.roll(is_first, -1))
    span, chain = _crossing(start, stop, source[first], (source + length)[last])

    # The chains are laid `stride` apart on one long axis, so that a single search serves all of them.
    stride = int(max(stop.max(), (source + length).max())) + 1
    stacked, shift = source + (np.cumsum(is_first) - 1) * stride, (target - offsets(length)[:-1])[first][chain]
    low, high = (kept_before(stacked, length, edge[span] + chain * stride) + shift for edge in (start, stop))
    order = np.flatnonzero(low < high)
    order = order[np.lexsort((low[order], span[order]))]
    span, low, high = span[order], low[order], high[order]
    is_first = (np.diff(span, prepend=-1) != 0) | (low != np.roll(high, 1))
    return span[is_first], low[is_first], high[np.roll(is_first, -1)]


def _crossing(a_start: Ints, a_stop: Ints, b_start: Ints, b_stop: Ints) -> tuple[Ints, Ints]:
    """Find every span of a that overlaps a span of b, as an index into each. The spans may be in any order."""

    def starting_in(start: Ints, stop: Ints, others: Ints) -> tuple[Ints, Ints]:
        order = np.argsort(others, kind="stable")
        span, other = overlapping_runs(start, stop, others[order], others[order] + 1)
        return span, order[other]

    # When two spans overlap, one starts inside the other. The `+ 1` keeps equal starts from being found twice.
    earlier_a, later_b = starting_in(a_start, a_stop, b_start)
    earlier_b, later_a = starting_in(b_start + 1, b_stop, a_start)
    return np.append(earlier_a, later_a), np.append(later_b, earlier_b)


def _moved_by_run(blocks: Blocks, source: Ints, length: Ints, target: Ints) -> Blocks:
    """Move blocks of any kind, by cutting them at the edges of every run: first the queries, then the keys."""
    stop, shift = source + length, target - source
    block, run = overlapping_runs(blocks.q0, blocks.q1, source, stop)
    rows = blocks[block]
    rows = rows.cut(source[run], stop[run], rows.k0, rows.k1).shifted(shift[run], 0).trimmed()
    block, run = overlapping_runs(rows.k0, rows.k1, source, stop)
    cells = rows[block]
    return cells.cut(cells.q0, cells.q1, source[run], stop[run]).shifted(0, shift[run]).trimmed()


def keep_tokens(blocks: Blocks, start: Ints, length: Ints) -> Blocks:
    """Keep these ascending runs of tokens, and close the gaps."""

    def new_index(index: Ints) -> Ints:
        return kept_before(start, length, index)

    intact = (new_index(blocks.q1) - new_index(blocks.q0) == blocks.q1 - blocks.q0) & (
        new_index(blocks.k1) - new_index(blocks.k0) == blocks.k1 - blocks.k0
    )
    whole, with_gaps = blocks[intact], blocks[~intact & ~blocks.bitmapped]
    parts = [whole.shifted(new_index(whole.q0) - whole.q0, new_index(whole.k0) - whole.k0)]
    parts.append(move_tokens(blocks[~intact & blocks.bitmapped], start, length, new_index(start)))

    # Whole rectangles and k ≤ q keep their form under any choice of tokens; so does a cropped grid.
    changes_form = with_gaps.gridded | with_gaps.banded | (with_gaps.sloped & (with_gaps.diagonal != 0))
    cropped = np.zeros(len(with_gaps), dtype=bool)
    for block in np.flatnonzero(with_gaps.gridded):
        grid = _cropped_grid(with_gaps[block : block + 1], start, length)
        if grid is not None:
            parts.append(Blocks.of_grids(new_index(with_gaps.q0[block : block + 1]), [0], [grid]))
            cropped[block] = True
    plain = Blocks.join(with_gaps[~changes_form], as_rows(with_gaps[changes_form & ~cropped]))
    k1 = new_index(plain.k1)
    diagonal = np.where(plain.sloped, 0, k1)
    parts.append(Blocks.of(new_index(plain.q0), new_index(plain.q1), new_index(plain.k0), k1, plain.reason, diagonal))
    return Blocks.join(*parts)


def _cropped_grid(block: Blocks, start: Ints, length: Ints) -> Grid | None:
    """Cut one block's grid down to the kept tokens. Returns None unless those are a corner of the whole grid."""
    grid, origin = block.window_grid(0), block.q_origin[0]
    corners = (block.q0[0], block.k0[0], block.q1[0] - grid.size, block.k1[0] - grid.size, block.k_origin[0])
    if any(corner != origin for corner in corners):
        return None
    bounds = np.clip([start - origin, start + length - origin], 0, grid.size)
    kept = runs_to_flags(bounds[0], bounds[1], grid.size).reshape(grid.shape)
    if not kept.any():
        return None
    shape = tuple(int(places.max()) + 1 for places in np.nonzero(kept))
    return grid.cropped(shape) if kept.sum() == np.prod(shape) else None


def as_rows(blocks: Blocks) -> Blocks:
    """Rewrite blocks as full rectangles that are one query high. In that costly form, any two masks can intersect."""
    plain = blocks[~blocks.gridded]
    heights = blocks.q1 - blocks.q0
    runs = int((plain.q1 - plain.q0).sum())
    for _, members in blocks.by_grid():
        grid = blocks.window_grid(members[0])
        runs += int(heights[members].sum()) * grid.run_count() // grid.size
    limits.require_within(
        runs,
        limits.KEY_RUNS,
        "runs of keys",
        "These masks lie on different grids, so they are compared run by run. Use a shorter clip or a dense layer.",
    )
    block, place = expand_runs(plain.q1 - plain.q0)
    rows, q = plain[block], plain.q0[block] + place
    k0, k1 = np.maximum(rows.k0, q + rows.floor), np.minimum(rows.k1, q + rows.diagonal + 1)
    parts = [Blocks.of(q, q + 1, k0, k1, rows.reason)]
    for index in np.flatnonzero(blocks.gridded):
        q_origin, k_origin = blocks.q_origin[index], blocks.k_origin[index]
        q, k0, k1 = blocks.window_grid(index).key_runs(np.arange(blocks.q0[index], blocks.q1[index]) - q_origin)
        k0, k1 = np.maximum(k0 + k_origin, blocks.k0[index]), np.minimum(k1 + k_origin, blocks.k1[index])
        parts.append(Blocks.of(q + q_origin, q + q_origin + 1, k0, k1, blocks.reason[index]))
    return Blocks.join(*parts)


def uncovered(blocks: Blocks, length: int) -> Blocks:
    """Return the part of a square mask that lies in no block's rectangle, as whole rectangles."""
    edges = np.unique(np.concatenate([[0, length], blocks.q0, blocks.q1]))
    first, after = np.searchsorted(edges, [blocks.q0, blocks.q1])
    limits.require_within(int((after - first).sum()), limits.KEY_RUNS, "runs of keys", "Use a shorter batch.")
    block, place = expand_runs(after - first)
    # Each band of queries ends with an empty run of keys, so that the gap after its last block is found like any other.
    bands = np.arange(len(edges) - 1)
    band = np.append(first[block] + place, bands)
    k0, k1 = (np.append(side[block], np.full(len(bands), length)) for side in (blocks.k0, blocks.k1))
    order = np.lexsort((k0, band))
    band, k0, k1 = band[order], k0[order], k1[order]
    gap_start = np.where(np.diff(band, prepend=-1) > 0, 0, np.roll(k1, 1))
    is_gap = gap_start < k0
    tiler = Tiler()
    tiler.add(edges[band[is_gap]], edges[band[is_gap] + 1], gap_start[is_gap], k0[is_gap], WHOLE)
    return tiler.blocks()


def intersection(a: Blocks, b: Blocks) -> Blocks:
    """Return the pairs that both tables allow. The blocks of the result keep the reasons of `a`."""
    in_a, in_b = _meeting(a, b)
    # Most overlaps are one block again. The others are worked out bit by bit if they involve a bitmap, and otherwise
    # after their neighbourhoods have been rewritten as rows.
    irregular = ~_has_product(a[in_a], b[in_b])
    bitwise = irregular & (a.bitmapped[in_a] | b.bitmapped[in_b])
    needs_rows = irregular & ~bitwise
    needs_rows |= a.windowed[in_a] & (np.bincount(in_a, minlength=len(a))[in_a] > _PIECES_OF_A_GRID)
    needs_rows |= b.windowed[in_b] & (np.bincount(in_b, minlength=len(b))[in_b] > _PIECES_OF_A_GRID)
    if needs_rows.any():
        return intersection(_with_rows(a, in_a[needs_rows]), _with_rows(b, in_b[needs_rows]))
    products = _products(a[in_a[~bitwise]], b[in_b[~bitwise]])
    if not bitwise.any():
        return products
    return Blocks.join(products, bitwise_intersection(a[in_a[bitwise]], b[in_b[bitwise]]))


def _products(a: Blocks, b: Blocks) -> Blocks:
    """Intersect block i of `a` with block i of `b`, for pairs of blocks that pass `_has_product`."""
    # Each pair of grids is combined once. Here grids are numbered from 1, and 0 means that a block has none.
    pairs, pair = np.unique((a.grid + 1) * (len(b.grids) + 1) + b.grid + 1, return_inverse=True)
    grids: list[Grid | Bitmaps] = []
    numbers = []
    for a_grid, b_grid in zip(*np.divmod(pairs, len(b.grids) + 1), strict=True):
        numbers.append(len(grids) if a_grid or b_grid else NO_GRID)
        if a_grid and b_grid:
            first, second = a.grids[a_grid - 1], b.grids[b_grid - 1]
            assert isinstance(first, Grid) and isinstance(second, Grid)
            grids.append(first & second)
        elif a_grid or b_grid:
            grids.append(a.grids[a_grid - 1] if a_grid else b.grids[b_grid - 1])
    return replace(
        a.meeting(b),
        grid=ints(numbers)[pair],
        q_origin=np.where(a.gridded, a.q_origin, b.q_origin),
        k_origin=np.where(a.gridded, a.k_origin, b.k_origin),
        grids=tuple(grids),
    ).trimmed()


def _with_rows(blocks: Blocks, numbers: Ints) -> Blocks:
    """Rewrite as rows those of the numbered blocks that hold neighbourhoods, and keep all other blocks."""
    chosen = np.zeros(len(blocks), dtype=bool)
    chosen[numbers] = True
    chosen &= blocks.windowed
    return Blocks.join(blocks[~chosen], as_rows(blocks[chosen]))


def _has_product(a: Blocks, b: Blocks) -> Bools:
    """Say for each i whether the intersection of block i of `a` and block i of `b` can be held by a single block."""
    shapes: dict[tuple[int, ...], int] = {}

    def shape(side: Blocks) -> Ints:
        numbers = (shapes.setdefault(grid.shape, len(shapes)) if isinstance(grid, Grid) else -1 for grid in side.grids)
        return ints([*numbers, -1])[side.grid]

    aligned = a.windowed & (shape(a) == shape(b)) & (a.q_origin == b.q_origin) & (a.k_origin == b.k_origin)
    both = a.meeting(b)
    return np.where(a.gridded & b.gridded, aligned, ~((a.gridded | b.gridded) & (both.sloped | both.banded)))


def _meeting(a: Blocks, b: Blocks) -> tuple[Ints, Ints]:
    """Find every block of `a` whose rectangle overlaps one of `b`, as an index into each table."""
    if not len(a) or not len(b):
        return ints([]), ints([])
    # Two rectangles that overlap do so in the band of queries where the later one starts.
    bands = np.union1d(a.q0, b.q0)
    stride = int(max(a.k1.max(), b.k1.max())) + 1

    def strips(blocks: Blocks) -> tuple[Ints, Ints, Ints, Ints]:
        first = np.searchsorted(bands, blocks.q0)
        block, place = expand_runs(np.searchsorted(bands, blocks.q1) - first)
        base = (first[block] + place) * stride
        order = np.argsort(base + blocks.k0[block], kind="stable")
        block, place, base = block[order], place[order], base[order]
        return block, place, base + blocks.k0[block], base + blocks.k1[block]

    a_block, a_place, a_start, a_stop = strips(a)
    b_block, b_place, b_start, b_stop = strips(b)
    a_strip, b_strip = overlapping_runs(a_start, a_stop, b_start, b_stop)
    once = (a_place[a_strip] == 0) | (b_place[b_strip] == 0)
    return a_block[a_strip[once]], b_block[b_strip[once]]
