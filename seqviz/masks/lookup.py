"""A mask as flat tables that a `mask_mod` can read in constant time. mask_mod.py is the reader."""

import numpy as np

from seqviz import limits
from seqviz.masks.blocks import Blocks
from seqviz.runs import Ints, ints, offsets, spread

_NEVER = -(2**31)
_ENTRIES = 300_000_000


def lookup_tables(blocks: Blocks, length: int) -> dict[str, Ints]:
    """Block edges cut each axis into bands. Each band of queries lists, from its first band of keys to
    its last, the largest k − q that is allowed there. Grids add a window per token and axis.
    """
    q_edges = np.unique(np.concatenate([[0, length], blocks.q0, blocks.q1]))
    k_edges = np.unique(np.concatenate([[0, length], blocks.k0, blocks.k1]))
    top, bottom = np.searchsorted(q_edges, [blocks.q0, blocks.q1])
    left, right = np.searchsorted(k_edges, [blocks.k0, blocks.k1])
    block, place = spread(bottom - top)
    band = top[block] + place

    first, last = np.full(len(q_edges) - 1, len(k_edges)), np.zeros(len(q_edges) - 1, dtype=np.int64)
    np.minimum.at(first, band, left[block])
    np.maximum.at(last, band, right[block])
    # Entry 0 allows nothing; pairs outside a band's list are sent there.
    start = offsets(np.maximum(last - first, 0)) + 1
    limits.require_within(int(start[-1]), _ENTRIES, "table entries", "Use fewer splits in one document.")
    strip, place = spread((right - left)[block])
    entry = (start[band] + left[block] - first[band])[strip] + place
    diagonal, windowed = np.full(start[-1], _NEVER), np.zeros(start[-1], dtype=np.int64)
    diagonal[entry], windowed[entry] = blocks.diagonal[block[strip]], blocks.gridded[block[strip]]

    tables = {
        "q_band_lens": np.diff(q_edges),
        "k_band_lens": np.diff(k_edges),
        "first": first,
        "last": last,
        "base": start[:-1] - first,
        "diagonal": diagonal,
    }
    return tables | ({"windowed": windowed, **_window_tables(blocks)} if blocks.gridded.any() else {})


def _window_tables(blocks: Blocks) -> dict[str, Ints]:
    """`runs`: [start, stop, origin, grid] for each run of tokens in a grid. `axes`: for each grid's three
    axes, [length, dilation, where its bounds start in `lo` and `hi`].
    """
    gridded = blocks[blocks.gridded]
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
        axes.append([[1, 1, 0]] * (3 - len(grid.axes)))
        for axis in grid.axes:
            axes[-1].append([len(axis), axis.dilation, used])
            lo.append(axis.lo)
            hi.append(axis.hi)
            used += len(axis)
    return {"runs": runs, "axes": ints(axes), "lo": np.concatenate(lo), "hi": np.concatenate(hi)}
