"""Moving, narrowing and intersecting tables of blocks, exactly."""

from dataclasses import replace

import numpy as np

from seqviz.core import limits
from seqviz.core.masks.bitmaps import Bitmaps
from seqviz.core.masks.blocks import NO_GRID, Blocks
from seqviz.core.masks.tiling import bitwise_intersection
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


def moved(blocks: Blocks, source: Ints, length: Ints, target: Ints) -> Blocks:
    """Move each run of tokens from `source` to `target`. Sources ascend; tokens in no run are dropped."""
    whole = ~(blocks.gridded | blocks.sloped | blocks.banded)
    return Blocks.join(
        _moved_whole(blocks[whole], source, length, target), _moved_by_run(blocks[~whole], source, length, target)
    )


def _moved_whole(blocks: Blocks, source: Ints, length: Ints, target: Ints) -> Blocks:
    """Whole rectangles are cut only where their tokens part, however many runs they cover."""
    block, q0, q1 = _moved_spans(blocks.q0, blocks.q1, source, length, target)
    same, k0, k1 = _moved_spans(blocks.k0, blocks.k1, source, length, target)
    rows, columns = overlapping_runs(block, block + 1, same, same + 1)
    return Blocks.of(q0[rows], q1[rows], k0[columns], k1[columns], blocks.reason[block[rows]])


def _moved_spans(start: Ints, stop: Ints, source: Ints, length: Ints, target: Ints) -> tuple[Ints, Ints, Ints]:
    """Where each span's tokens go: the span's number, ascending, and a start and a stop for each unbroken piece.

    Runs that keep their order and close up form a chain, and a span's part of a chain stays in one piece.
    """
    if not len(start) or not length.any():
        return ints([]), ints([]), ints([])
    order = np.flatnonzero(length)[np.argsort(target[length > 0], kind="stable")]
    source, length, target = source[order], length[order], target[order]
    opens = np.append(True, (target[1:] != (target + length)[:-1]) | (source[1:] < source[:-1]))
    first, last = np.flatnonzero(opens), np.flatnonzero(np.roll(opens, -1))
    span, chain = _crossing(start, stop, source[first], (source + length)[last])

    # Each chain gets a stretch of one long axis.
    stride = int(max(stop.max(), (source + length).max())) + 1
    stacked, shift = source + (np.cumsum(opens) - 1) * stride, (target - offsets(length)[:-1])[first][chain]
    low, high = (kept_before(stacked, length, each[span] + chain * stride) + shift for each in (start, stop))
    order = np.flatnonzero(low < high)
    order = order[np.lexsort((low[order], span[order]))]
    span, low, high = span[order], low[order], high[order]
    opens = (np.diff(span, prepend=-1) != 0) | (low != np.roll(high, 1))
    return span[opens], low[opens], high[np.roll(opens, -1)]


def _crossing(a_start: Ints, a_stop: Ints, b_start: Ints, b_stop: Ints) -> tuple[Ints, Ints]:
    """Indexes (i, j) of the spans that overlap, in any order. Of two that do, one starts inside the other."""

    def starting_in(start: Ints, stop: Ints, others: Ints) -> tuple[Ints, Ints]:
        order = np.argsort(others, kind="stable")
        span, other = overlapping_runs(start, stop, others[order], others[order] + 1)
        return span, order[other]

    (i, j), (n, m) = starting_in(a_start, a_stop, b_start), starting_in(b_start + 1, b_stop, a_start)
    return np.append(i, m), np.append(j, n)


def _moved_by_run(blocks: Blocks, source: Ints, length: Ints, target: Ints) -> Blocks:
    stop, shift = source + length, target - source
    block, run = overlapping_runs(blocks.q0, blocks.q1, source, stop)
    rows = blocks[block]
    rows = rows.cut(source[run], stop[run], rows.k0, rows.k1).shifted(shift[run], 0).trimmed()
    block, run = overlapping_runs(rows.k0, rows.k1, source, stop)
    cells = rows[block]
    return cells.cut(cells.q0, cells.q1, source[run], stop[run]).shifted(0, shift[run]).trimmed()


def selected(blocks: Blocks, start: Ints, length: Ints) -> Blocks:
    """Keep these ascending runs of tokens, and close the gaps."""

    def rank(index: Ints) -> Ints:
        return kept_before(start, length, index)

    intact = (rank(blocks.q1) - rank(blocks.q0) == blocks.q1 - blocks.q0) & (
        rank(blocks.k1) - rank(blocks.k0) == blocks.k1 - blocks.k0
    )
    whole, holed = blocks[intact], blocks[~intact & ~blocks.bitmapped]
    parts = [whole.shifted(rank(whole.q0) - whole.q0, rank(whole.k0) - whole.k0)]
    parts.append(moved(blocks[~intact & blocks.bitmapped], start, length, rank(start)))

    # Whole rectangles and k ≤ q keep their form under any choice of tokens; so does a cropped grid.
    awkward = holed.gridded | holed.banded | (holed.sloped & (holed.diagonal != 0))
    cropped = np.zeros(len(holed), dtype=bool)
    for n in np.flatnonzero(holed.gridded):
        if (grid := _cropped_grid(holed[n : n + 1], start, length)) is not None:
            parts.append(Blocks.of_grids(rank(holed.q0[n : n + 1]), [0], [grid]))
            cropped[n] = True
    plain = Blocks.join(holed[~awkward], as_rows(holed[awkward & ~cropped]))
    k1 = rank(plain.k1)
    diagonal = np.where(plain.sloped, 0, k1)
    parts.append(Blocks.of(rank(plain.q0), rank(plain.q1), rank(plain.k0), k1, plain.reason, diagonal))
    return Blocks.join(*parts)


def _cropped_grid(block: Blocks, start: Ints, length: Ints) -> Grid | None:
    """The block's grid cut down to the kept tokens, if those are a corner of it."""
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
    """The same pairs as whole rectangles one query high: the form in which any two windows can meet."""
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
    for n in np.flatnonzero(blocks.gridded):
        q_origin, k_origin = blocks.q_origin[n], blocks.k_origin[n]
        q, k0, k1 = blocks.window_grid(n).key_runs(np.arange(blocks.q0[n], blocks.q1[n]) - q_origin)
        k0, k1 = np.maximum(k0 + k_origin, blocks.k0[n]), np.minimum(k1 + k_origin, blocks.k1[n])
        parts.append(Blocks.of(q + q_origin, q + q_origin + 1, k0, k1, blocks.reason[n]))
    return Blocks.join(*parts)


def intersection(a: Blocks, b: Blocks) -> Blocks:
    """The pairs that both allow, with a's reasons."""
    i, j = _meeting(a, b)
    hard = ~_has_product(a[i], b[j])
    bitwise = hard & (a.bitmapped[i] | b.bitmapped[j])
    hard &= ~bitwise
    hard |= a.windowed[i] & (np.bincount(i, minlength=len(a))[i] > _PIECES_OF_A_GRID)
    hard |= b.windowed[j] & (np.bincount(j, minlength=len(b))[j] > _PIECES_OF_A_GRID)
    if hard.any():
        return intersection(_with_rows(a, i[hard]), _with_rows(b, j[hard]))
    products = _products(a[i[~bitwise]], b[j[~bitwise]])
    return Blocks.join(products, bitwise_intersection(a[i[bitwise]], b[j[bitwise]])) if bitwise.any() else products


def _products(a: Blocks, b: Blocks) -> Blocks:
    """For blocks side by side that have one: the block that holds what both allow."""
    pairs, pair = np.unique((a.grid + 1) * (len(b.grids) + 1) + b.grid + 1, return_inverse=True)
    grids: list[Grid | Bitmaps] = []
    numbers = []
    for x, y in zip(*np.divmod(pairs, len(b.grids) + 1), strict=True):
        numbers.append(len(grids) if x or y else NO_GRID)
        if x and y:
            first, second = a.grids[x - 1], b.grids[y - 1]
            assert isinstance(first, Grid) and isinstance(second, Grid)
            grids.append(first & second)
        elif x or y:
            grids.append(a.grids[x - 1] if x else b.grids[y - 1])
    return replace(
        a.meeting(b),
        grid=ints(numbers)[pair],
        q_origin=np.where(a.gridded, a.q_origin, b.q_origin),
        k_origin=np.where(a.gridded, a.k_origin, b.k_origin),
        grids=tuple(grids),
    ).trimmed()


def _with_rows(blocks: Blocks, numbers: Ints) -> Blocks:
    """With those of the numbered blocks that have windows turned into rows."""
    chosen = np.zeros(len(blocks), dtype=bool)
    chosen[numbers] = True
    chosen &= blocks.windowed
    return Blocks.join(blocks[~chosen], as_rows(blocks[chosen]))


def _has_product(a: Blocks, b: Blocks) -> Bools:
    """For blocks side by side: whether one block can hold what both allow."""
    shapes: dict[tuple[int, ...], int] = {}

    def shape(side: Blocks) -> Ints:
        numbers = (shapes.setdefault(grid.shape, len(shapes)) if isinstance(grid, Grid) else -1 for grid in side.grids)
        return ints([*numbers, -1])[side.grid]

    aligned = a.windowed & (shape(a) == shape(b)) & (a.q_origin == b.q_origin) & (a.k_origin == b.k_origin)
    both = a.meeting(b)
    return np.where(a.gridded & b.gridded, aligned, ~((a.gridded | b.gridded) & (both.sloped | both.banded)))


def _meeting(a: Blocks, b: Blocks) -> tuple[Ints, Ints]:
    """Numbers (i, j) of the blocks whose rectangles overlap."""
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
    i, j = overlapping_runs(a_start, a_stop, b_start, b_stop)
    once = (a_place[i] == 0) | (b_place[j] == 0)
    return a_block[i[once]], b_block[j[once]]
