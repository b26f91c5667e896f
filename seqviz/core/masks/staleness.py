"""Where a BlockMask's tiles disagree with its own mask_mod, as they do once the function's tensors have changed."""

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


class Fault(IntEnum):
    SKIPPED = 0  # the function allows pairs in a tile that is not listed
    UNMASKED = 1  # it blocks pairs in a tile that is listed as full
    BACKWARD = 2  # the backward pass lists other tiles than the forward pass


@dataclass(frozen=True, eq=False)
class Staleness:
    faults: Ints  # [n, 6]: batch row, Fault, first query, last query + 1, tiles, and the first key of the first
    exhaustive: bool  # or else only a lattice of pairs in each tile was evaluated


def staleness(block_mask: "BlockMask", rows: Sequence[int], heads: Sequence[int]) -> Staleness:
    from torch.nn.attention.flex_attention import noop_mask

    from seqviz.core.masks.evaluating import Function, listed_states
    from seqviz.core.masks.tiles import EMPTY, FULL

    (queries, keys), (height, width) = block_mask.seq_lengths, block_mask.BLOCK_SIZE
    tiles = -(-queries // height) * -(-keys // width) * len(rows) * len(heads)
    # A BlockMask without a function is its tiles alone.
    has_function = block_mask.mask_mod is not noop_mask
    exhaustive = not has_function or queries * keys * len(rows) * len(heads) <= MOST_PAIRS
    points = max(height, width) if exhaustive else max(2, isqrt(MOST_PAIRS // 8 // tiles))
    (q, q_edges), (k, k_edges) = _lattice(queries, height, points), _lattice(keys, width, points)
    step = max(1, _PAIRS_AT_ONCE // (len(k) * min(points, height)))
    done = 0

    def faults(row: int, fault: Fault, top: int, wrong: np.ndarray) -> Iterator[list[int]]:
        for n in np.flatnonzero(wrong.any(axis=1)).tolist():
            q0 = (top + n) * height
            yield [row, fault, q0, min(q0 + height, queries), int(wrong[n].sum()), int(wrong[n].argmax()) * width]

    found: list[list[int]] = []
    with terminal_progress() as progress:
        for row, head in product(rows, heads):
            states = listed_states(block_mask, row, head)
            if block_mask.q_indices is not None:
                found += faults(row, Fault.BACKWARD, 0, states != listed_states(block_mask, row, head, "q"))
            function = Function(block_mask.mask_mod, row, head, block_mask.kv_indices.device)
            function.expect(len(q) * len(k) * has_function)
            for top in range(0, len(states) * has_function, step):
                edges, own = q_edges[top : top + step + 1], states[top : top + step]
                allowed = unpacked(function.bits(q[None, edges[0] : edges[-1]], k[None])[0], len(k))
                some, every = (
                    each.reduceat(each.reduceat(allowed, k_edges[:-1], axis=1), edges[:-1] - edges[0])
                    for each in (np.logical_or, np.logical_and)
                )
                found += faults(row, Fault.SKIPPED, top, (own == EMPTY) & some)
                found += faults(row, Fault.UNMASKED, top, (own == FULL) & ~every)
                done += own.size
                progress(done / tiles, "Comparing the BlockMask with its mask_mod")
    return Staleness(ints(found).reshape(-1, 6), exhaustive)


def _lattice(length: int, size: int, points: int) -> tuple[Ints, Ints]:
    """At most so many tokens of each tile, its first and last among them; and where each tile's begin."""
    start = np.arange(0, length, size)
    sizes = np.minimum(size, length - start)
    counts = np.minimum(sizes, points)
    tile, place = expand_runs(counts)
    return start[tile] + place * (sizes[tile] - 1) // np.maximum(counts[tile] - 1, 1), offsets(counts)
