"""Finding the tiles in which a BlockMask disagrees with its mask_mod.

A BlockMask lists its tiles once, when it is built. If the tensors that its mask_mod reads change afterwards, as when
it is reused for the next batch, the list is stale and the kernel applies a mask that nobody meant.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import product
from math import isqrt
from typing import TYPE_CHECKING

import numpy as np

from seqviz.core.masks.bitmaps import unpacked
from seqviz.core.progress import terminal_progress
from seqviz.core.run_lengths import Ints, expand_runs, ints, offsets

if TYPE_CHECKING:
    from torch.nn.attention.flex_attention import BlockMask

MOST_PAIRS = 2**31
_PAIRS_AT_ONCE = 2**21


class TileFault(IntEnum):
    SKIPPED = 0  # the function allows pairs in a tile that is not listed
    UNMASKED = 1  # it blocks pairs in a tile that is listed as full
    BACKWARD = 2  # the backward pass lists other tiles than the forward pass


@dataclass(frozen=True, eq=False)
class Staleness:
    """The disagreements in one BlockMask.

    Attributes:
        faults: [n, 6], one line for each row of tiles and kind of fault: the batch row, the `TileFault`, the start and
            stop of the queries, the number of wrong tiles, and the first key of the first wrong tile.
        exhaustive: Whether every pair was evaluated. In a very large mask, only some pairs of each tile are.
    """

    faults: Ints
    exhaustive: bool


def staleness(block_mask: "BlockMask", rows: Sequence[int], heads: Sequence[int]) -> Staleness:
    """Compare the listed tiles with what the mask_mod allows now, in these batch rows and heads."""
    from torch.nn.attention.flex_attention import noop_mask

    from seqviz.core.masks.evaluating import BoundMaskMod, listed_states
    from seqviz.core.masks.tiles import EMPTY, FULL

    (queries, keys), (height, width) = block_mask.seq_lengths, block_mask.BLOCK_SIZE
    tile_count = -(-queries // height) * -(-keys // width) * len(rows) * len(heads)
    # A BlockMask without a function is its tiles alone.
    has_function = block_mask.mask_mod is not noop_mask
    exhaustive = not has_function or queries * keys * len(rows) * len(heads) <= MOST_PAIRS
    points = max(height, width) if exhaustive else max(2, isqrt(MOST_PAIRS // 8 // tile_count))
    q, q_edges = _lattice(queries, height, points)
    k, k_edges = _lattice(keys, width, points)
    tile_rows_at_once = max(1, _PAIRS_AT_ONCE // (len(k) * min(points, height)))

    def describe(row: int, fault: TileFault, top: int, wrong: np.ndarray) -> Iterator[list[int]]:
        """Yield lines of `Staleness.faults`. `wrong` flags tiles, from the row of tiles `top` on."""
        for index in np.flatnonzero(wrong.any(axis=1)).tolist():
            q0, first_key = (top + index) * height, int(wrong[index].argmax()) * width
            yield [row, fault, q0, min(q0 + height, queries), int(wrong[index].sum()), first_key]

    faults: list[list[int]] = []
    tiles_done = 0
    with terminal_progress() as progress:
        for row, head in product(rows, heads):
            states = listed_states(block_mask, row, head)
            if block_mask.q_indices is not None:
                faults += describe(row, TileFault.BACKWARD, 0, states != listed_states(block_mask, row, head, "q"))
            if not has_function:
                continue
            function = BoundMaskMod(block_mask.mask_mod, row, head, block_mask.kv_indices.device)
            function.expect(len(q) * len(k))
            for top in range(0, len(states), tile_rows_at_once):
                edges = q_edges[top : top + tile_rows_at_once + 1]
                listed = states[top : top + tile_rows_at_once]
                allowed = unpacked(function.bits(q[None, edges[0] : edges[-1]], k[None])[0], len(k))
                allows_some, allows_all = (
                    combine.reduceat(combine.reduceat(allowed, k_edges[:-1], axis=1), edges[:-1] - edges[0])
                    for combine in (np.logical_or, np.logical_and)
                )
                faults += describe(row, TileFault.SKIPPED, top, (listed == EMPTY) & allows_some)
                faults += describe(row, TileFault.UNMASKED, top, (listed == FULL) & ~allows_all)
                tiles_done += listed.size
                progress(tiles_done / tile_count, "Comparing the BlockMask with its mask_mod")
    return Staleness(ints(faults).reshape(-1, 6), exhaustive)


def _lattice(length: int, size: int, points: int) -> tuple[Ints, Ints]:
    """Pick up to `points` evenly spaced tokens from each tile of `size` tokens, including its first and its last.

    Returns the tokens, and the offsets at which each tile's tokens start among them.
    """
    start = np.arange(0, length, size)
    sizes = np.minimum(size, length - start)
    counts = np.minimum(sizes, points)
    tile, place = expand_runs(counts)
    return start[tile] + place * (sizes[tile] - 1) // np.maximum(counts[tile] - 1, 1), offsets(counts)
