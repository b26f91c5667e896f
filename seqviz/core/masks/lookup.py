"""A mask as flat tables that a `mask_mod` can read in constant time. mask_mod.py is the reader."""

import numpy as np

from seqviz.core import limits
from seqviz.core.masks.bitmaps import Bitmaps
from seqviz.core.masks.blocks import Blocks
from seqviz.core.masks.windows import Grid
from seqviz.core.run_lengths import Bools, Ints, expand_runs, ints, offsets

_DIAGONAL_THAT_ALLOWS_NOTHING = -(2**31)
_MAX_ENTRIES = 300_000_000


def lookup_tables(blocks: Blocks, length: int) -> dict[str, Ints]:
    """Flatten blocks into the tables that `mask_mod_from_tables` reads.

    The blocks' edges cut the queries and the keys into bands. Each band of queries has one entry for each band of keys
    from its `first` up to its `last`, at index `base + key band`. The table `diagonal` gives an entry's largest allowed
    k − q. Further tables are added only if some block needs them: `floor` for the smallest k − q, `windowed` for
    neighbourhoods, and `bitmap` for tiles of bits.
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
    limits.require_within(int(start[-1]), _MAX_ENTRIES, "table entries", "Use fewer splits in one sample.")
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
        "diagonal": by_entry(blocks.diagonal, _DIAGONAL_THAT_ALLOWS_NOTHING),
    }
    if blocks.banded.any():
        tables["floor"] = by_entry(blocks.floor, 0)
    if blocks.windowed.any():
        tables |= {"windowed": by_entry(blocks.windowed, 0), **_window_tables(blocks)}
    bitmapped = blocks.bitmapped
    if bitmapped.any():
        # Bitmap blocks are numbered from 1. The other blocks get tile 0, which allows everything.
        tables |= {"bitmap": by_entry(np.cumsum(bitmapped) * bitmapped, 0), **_bitmap_tables(blocks[bitmapped])}
    return tables


def _bitmap_tables(blocks: Blocks) -> dict[str, Ints]:
    """Build the tables for blocks that hold bitmaps.

    `words` has the bits, 32 in each word. `tiles` has a row for each block, after a first row that allows everything:
    [first bit, height, width, bits in a row, shift of q, shift of k].
    """
    tiles = np.tile(ints([0, 1, 1, 8, 0, 0]), (len(blocks) + 1, 1))
    parts = [np.ones(1, dtype=np.uint8)]
    for grid, members in blocks.by_grid():
        assert isinstance(grid, Bitmaps)
        grid_blocks = blocks[members]
        tile, _, row = grid.place(grid_blocks.q0 - grid_blocks.q_origin)
        used, tile = np.unique(tile, return_inverse=True)
        stride = 8 * grid.bits.shape[2]
        first = 8 * sum(map(len, parts)) + tile * grid.height * stride
        columns = (
            first,
            grid.height,
            grid.width,
            stride,
            (row - grid_blocks.q0) % grid.height,
            -grid_blocks.k_origin % grid.width,
        )
        tiles[members + 1] = np.stack(np.broadcast_arrays(*columns), axis=1)
        parts.append(grid.bits[used].ravel())
    bits = np.concatenate(parts)
    return {"tiles": tiles, "words": ints(np.pad(bits, (0, -len(bits) % 4)).view("<u4"))}


def _window_tables(blocks: Blocks) -> dict[str, Ints]:
    """Build the tables for blocks that hold neighbourhoods.

    `runs` has [start, stop, origin, grid] for each run of tokens in a grid. `axes` has, for each grid's three axes,
    [length, dilation, where the axis's bounds start in `lo` and `hi`].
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
        windows = grid.axes if isinstance(grid, Grid) else ()
        axes.append([[1, 1, 0]] * (3 - len(windows)))
        for axis in windows:
            axes[-1].append([len(axis), axis.dilation, used])
            lo.append(axis.lo)
            hi.append(axis.hi)
            used += len(axis)
    return {"runs": runs, "axes": ints(axes), "lo": np.concatenate(lo), "hi": np.concatenate(hi)}
