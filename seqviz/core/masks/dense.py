"""Building blocks from a dense mask. It is read a strip of queries at a time, so it is never copied whole."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from seqviz.core.errors import SeqvizError
from seqviz.core.masks.bitmaps import TILE, packed
from seqviz.core.masks.blocks import Blocks, Reason
from seqviz.core.masks.tiling import Tiler
from seqviz.core.run_lengths import Bools, Ints, run_starts

BLOCKS_AT = -1000  # added to a score, this or less leaves no weight
Strip = Callable[[slice], Bools]

_CELLS_AT_ONCE = 2**21
# With more runs of keys than this for each query, bitmaps are smaller.
_RUNS_OF_A_QUERY = 4


def strips(queries: int, keys: int) -> Iterator[slice]:
    """Cut the queries into strips of bounded size, each a whole number of tiles high except the last."""
    rows = max(1, _CELLS_AT_ONCE // max(1, keys) // TILE) * TILE
    return (slice(top, min(top + rows, queries)) for top in range(0, queries, rows))


def dense_blocks(allowed: Bools) -> Blocks:
    return strip_blocks(allowed.__getitem__, allowed.shape[0], allowed.shape[1])


def strip_blocks(strip: Strip, queries: int, keys: int) -> Blocks:
    """Build blocks from a function that returns the mask's rows for a slice of queries.

    A mask with few runs of keys in each row becomes rectangles. Any other is stored as tiles of bits.
    """
    runs = _key_runs(strip, queries, keys)
    return _tiles(strip, queries, keys) if runs is None else _joined_runs(*runs, queries)


def tensor_blocks(tensor: Any, additive: bool | None) -> Blocks:
    """Build blocks from a [queries, keys] tensor or array on any device. `Mask.from_dense` explains `additive`."""
    queries, keys = tensor.shape
    if "complex" in str(tensor.dtype) or not any(kind in str(tensor.dtype) for kind in ("bool", "int", "float")):
        raise SeqvizError(f"This mask holds {tensor.dtype}. Give bools, or floats that are added to the scores.")
    if getattr(tensor, "is_meta", False):
        raise SeqvizError("This mask holds no values. Give one on a real device.")
    if additive is None and "float" in str(tensor.dtype):
        only_zeros_and_ones = (((tensor[rows] == 0) | (tensor[rows] == 1)).all() for rows in strips(queries, keys))
        additive = not (tensor.max() == 1 and all(only_zeros_and_ones))
    elif additive is None:
        additive = "bool" not in str(tensor.dtype) and int(tensor.min()) <= BLOCKS_AT

    def strip(rows: slice) -> Bools:
        keeps = tensor[rows] > BLOCKS_AT if additive else tensor[rows] != 0
        return keeps.cpu().numpy() if hasattr(keeps, "cpu") else keeps

    return strip_blocks(strip, queries, keys)


def _joined_runs(q: Ints, k0: Ints, k1: Ints, queries: int) -> Blocks:
    """Join runs of keys into blocks, where from row to row they stay the same or grow as in a causal mask."""
    order = np.lexsort((q, k0))
    q, k0, k1 = q[order], k0[order], k1[order]
    # Only a row's last run may slope: its rectangle would cover any run to the right of it.
    row_end = np.zeros(queries, dtype=np.int64)
    np.maximum.at(row_end, q, k1)
    causal = (k1 == q + 1) & (k1 == row_end[q])
    first = run_starts(k0, q - np.arange(len(q)), np.where(causal, -1, k1))
    last = np.append(first[1:], len(q))[: len(first)] - 1
    return Blocks.of(q[first], q[last] + 1, k0[first], k1[last], Reason.GIVEN, np.where(causal[first], 0, k1[last]))


def _key_runs(strip: Strip, queries: int, keys: int) -> tuple[Ints, Ints, Ints] | None:
    """List each run of allowed keys as its query, start and stop. Returns None if there are too many."""
    edges = [np.zeros((2, 0), dtype=np.int64)]
    edges_left = 2 * _RUNS_OF_A_QUERY * queries
    for rows in strips(queries, keys):
        is_edge = np.diff(strip(rows), axis=1, prepend=False, append=False)
        edges_left -= int(np.count_nonzero(is_edge))
        if edges_left < 0:
            return None
        q, k = np.divmod(np.flatnonzero(is_edge), keys + 1)
        edges.append(np.stack([q + rows.start, k]))
    # Along a row, the edges alternate between the start of a run and its stop.
    q, k = np.concatenate(edges, axis=1)
    return q[::2], k[::2], k[1::2]


def _tiles(strip: Strip, queries: int, keys: int) -> Blocks:
    height, width = min(TILE, queries), min(TILE, keys)
    tiler = Tiler(height, width)
    for rows in strips(queries, keys):
        # Repeating the last row and column keeps a short tile empty or full, if it was.
        allowed = np.pad(strip(rows), ((0, (rows.start - rows.stop) % height), (0, -keys % width)), mode="edge")
        bits = packed(allowed.reshape(len(allowed) // height, height, -1, width)).swapaxes(1, 2)
        row, column = np.indices(bits.shape[:2]).reshape(2, -1)
        q0, k0 = rows.start + row * height, column * width
        numbers = tiler.numbers(bits.reshape(len(row), height, -1))
        tiler.add(q0, np.minimum(q0 + height, queries), k0, np.minimum(k0 + width, keys), numbers)
    return tiler.blocks()
