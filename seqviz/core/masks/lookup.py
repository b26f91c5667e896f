"""A mask as flat tables that a `mask_mod` can read in constant time. mask_mod.py is the reader."""

import numpy as np

from seqviz.core import limits
from seqviz.core.masks.bitmaps import Bitmaps
from seqviz.core.masks.blocks import Blocks
from seqviz.core.masks.windows import Grid
from seqviz.core.run_lengths import Bools, Ints, expand_runs, ints, offsets

_NEVER = -(2**31)
_ENTRIES = 300_000_000


def lookup_tables(blocks: Blocks, length: int) -> dict[str, Ints]:
    """Block edges cut each axis into bands. Each band of queries lists, from its first band of keys to
    its last, the largest k − q that is allowed there. Bands add the smallest, grids a window per
    token and axis, and bitmaps their bits.
    """
    q_edges = np.unique(np.concatenate([[0, length], blocks.q0, blocks.q1]))
    k_edges = np.unique(np.concatenate([[0, length], blocks.k0, blocks.k1]))
    top, bottom = np.searchsorted(q_edges, [blocks.q0, blocks.q1])
    left, right = np.searchsorted(k_edges, [blocks.k0, blocks.k1])
    block, place = expand_runs(bottom - top)
    band = top[block] + place

    first, last = np.full(len(q_edges) - 1, len(k_edges)), np.zeros(len(q_edges) - 1, dtype=np.int64)
    np.minimum.at(first, band, left[block])
    np.maximum.at(last, band, right[block])
    # Entry 0 allows nothing; pairs outside a band's list are sent there.
    start = offsets(np.maximum(last - first, 0)) + 1
    limits.require_within(int(start[-1]), _ENTRIES, "table entries", "Use fewer splits in one sample.")
    strip, place = expand_runs((right - left)[block])
    entry = (start[band] + left[block] - first[band])[strip] + place

    def by_entry(values: Ints | Bools, elsewhere: int) -> Ints:
        table = np.full(start[-1], elsewhere)
        table[entry] = values[block[strip]]
        return table

    tables = {
        "q_band_lens": np.diff(q_edges),
        "k_band_lens": np.diff(k_edges),
        "first": first,
        "last": last,
        "base": start[:-1] - first,
        "diagonal": by_entry(blocks.diagonal, _NEVER),
    }
    if blocks.banded.any():
        tables["floor"] = by_entry(blocks.floor, 0)
    if blocks.windowed.any():
        tables |= {"windowed": by_entry(blocks.windowed, 0), **_window_tables(blocks)}
    if (bitmapped := blocks.bitmapped).any():
        tables |= {"bitmap": by_entry(np.cumsum(bitmapped) * bitmapped, 0), **_bitmap_tables(blocks[bitmapped])}
    return tables


def _bitmap_tables(blocks: Blocks) -> dict[str, Ints]:
    """`tiles`: [first bit, height, width, bits in a row, shift of q, shift of k] for each block, after one tile that
    allows everything. `words`: the bits, 32 in each.
    """
    tiles = np.tile(ints([0, 1, 1, 8, 0, 0]), (len(blocks) + 1, 1))
    parts = [np.ones(1, dtype=np.uint8)]
    for grid, members in blocks.by_grid():
        assert isinstance(grid, Bitmaps)
        own = blocks[members]
        tile, _, row = grid.place(own.q0 - own.q_origin)
        used, tile = np.unique(tile, return_inverse=True)
        stride = 8 * grid.bits.shape[2]
        first = 8 * sum(map(len, parts)) + tile * grid.height * stride
        columns = (first, grid.height, grid.width, stride, (row - own.q0) % grid.height, -own.k_origin % grid.width)
        tiles[members + 1] = np.stack(np.broadcast_arrays(*columns), axis=1)
        parts.append(grid.bits[used].ravel())
    bits = np.concatenate(parts)
    return {"tiles": tiles, "words": ints(np.pad(bits, (0, -len(bits) % 4)).view("<u4"))}


def _window_tables(blocks: Blocks) -> dict[str, Ints]:
    """`runs`: [start, stop, origin, grid] for each run of tokens in a grid. `axes`: for each grid's three
    axes, [length, dilation, where its bounds start in `lo` and `hi`].
    """
    gridded = blocks[blocks.windowed]
    runs = np.unique(
        np.concatenate(
            [
                np.stack([gridded.q0, gridded.q1, gridded.q_origin, gridded.grid], axis=1),
                np.stack([gridded.k0, gridded.k1, gridded.k_origin, gridded.grid], axis=1),
            ]
        ),
        axis=0,
    )
    # Missing axes have length 1 and share the first bounds.
    lo, hi, axes, used = [ints([0])], [ints([1])], [], 1
    for grid in blocks.grids:
        own = grid.axes if isinstance(grid, Grid) else ()
        axes.append([[1, 1, 0]] * (3 - len(own)))
        for axis in own:
            axes[-1].append([len(axis), axis.dilation, used])
            lo.append(axis.lo)
            hi.append(axis.hi)
            used += len(axis)
    return {"runs": runs, "axes": ints(axes), "lo": np.concatenate(lo), "hi": np.concatenate(hi)}
