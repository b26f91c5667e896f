"""Recognising masks that look like faults and are none: trees, block diffusion and bidirectional prefixes.

Each is recognised only if every pair fits, so that a real leak is never taken for one of them.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqviz.core.layout.boundaries import Boundaries
from seqviz.core.masks.algebra import intersection
from seqviz.core.masks.blocks import Blocks, Reason
from seqviz.core.masks.mask import Mask
from seqviz.core.run_lengths import Bools, Ints, find_run, ints, run_starts, runs_to_flags


def keys_per_query(mask: Mask, queries: Ints | None = None, keys: tuple[int, int] | None = None) -> Ints:
    """Count the keys that each query sees: the row sums of the mask.

    Args:
        mask: The mask to count in.
        queries: The queries to count for, in any order. By default, all of them.
        keys: The start and stop of the keys to count. By default, all of them.

    Returns:
        One count for each query, in the order of `queries`.
    """
    key_edges = ints((0, mask.length) if keys is None else keys)
    if queries is None:
        return mask.counts(np.arange(mask.length + 1), key_edges)[:, 0]
    if not len(queries):
        return ints([])
    query_edges = np.union1d(queries, queries + 1)
    return mask.counts(query_edges, key_edges)[np.searchsorted(query_edges, queries), 0]


def queries_per_key(mask: Mask) -> Ints:
    return mask.counts(ints([0, mask.length]), np.arange(mask.length + 1))[0]


def inside(mask: Mask, blocks: Blocks) -> Mask:
    return Mask(mask.length, intersection(mask.blocks, blocks))


def between_diagonals(mask: Mask, floor: int, diagonal: int) -> Mask:
    """The pairs with floor ≤ k − q ≤ diagonal."""
    return inside(mask, Blocks.of(0, mask.length, 0, mask.length, Reason.GIVEN, diagonal, floor))


def last_keys(mask: Mask, queries: Ints, before: Ints) -> Ints:
    """For each of these ascending queries, the last key that it sees before that bound; or −1."""
    rows = inside(mask, Blocks.of(queries, queries + 1, 0, before, Reason.GIVEN)).blocks
    rows = rows[rows.areas > 0]
    low, high = np.where(rows.gridded, rows.k0, rows.k1 - 1), rows.k1
    while (high - low > 1).any():
        middle = (low + high) // 2
        later = rows.cut(rows.q0, rows.q1, middle, rows.k1).areas > 0
        low, high = np.where(later, middle, low), np.where(later, high, middle)
    last = np.full(len(queries), -1)
    np.maximum.at(last, np.searchsorted(queries, rows.q0), low)
    return last


def branches(mask: Mask, tokens: Ints, positions: NDArray[Any]) -> Bools:
    """Which of these tokens open a branch of a tree: each stands one position after the last key that it sees,
    and sees as many keys as that one, and itself.
    """
    parent = last_keys(mask, tokens, tokens)
    follows = (parent >= 0) & (positions[tokens] == positions[parent] + 1)
    if follows.any():
        keys = keys_per_query(mask)
        follows &= keys[tokens] == keys[parent] + 1
    return follows


def diffusion_copies(mask: Mask, boundaries: Boundaries, padding: Bools, row_edges: Ints) -> tuple[Ints, Ints]:
    """Starts of the noised segments of block diffusion, and of their clean copies.

    Of another segment, a noised block sees exactly the blocks before it, in a copy of its own length. A clean copy
    sees no other segment. A row in which anything else crosses a boundary has none.
    """
    length, start = mask.length, boundaries.starts
    stop, segment = boundaries.stops, boundaries.sample_of_token
    others = Blocks.join(
        Blocks.of(start, stop, 0, start, Reason.GIVEN), Blocks.of(start, stop, stop, length, Reason.GIVEN)
    )
    outside = inside(mask, others)
    if not outside.count():
        return ints([]), ints([])
    crossing = keys_per_query(outside) * ~padding
    size, looks_out = np.add.reduceat(~padding, start, dtype=np.int64), np.add.reduceat(crossing, start) > 0
    noised = np.flatnonzero(looks_out)
    copy = np.zeros(len(start), dtype=np.int64)
    copy[noised] = segment[last_keys(outside, (start + size - 1)[noised], np.full(len(noised), length))]

    first = run_starts(segment, crossing, padding)
    last, keys_from = np.append(first[1:], length), start[copy[segment[first]]]
    expected = Blocks.of(first, last, keys_from, keys_from + crossing[first], Reason.GIVEN)
    fits = keys_per_query(inside(outside, expected)) == crossing
    fits &= np.repeat(crossing[first] == first - start[segment[first]], last - first)
    sound = np.logical_and.reduceat(fits | padding, start) & (size[copy] == size) & ~looks_out[copy]
    row = find_run(row_edges[:-1], start)
    noised = noised[~np.isin(row[noised], row[looks_out & ~sound])]
    return start[noised], start[copy[noised]]


def prefixes(mask: Mask, starts: Ints, stops: Ints) -> Bools:
    """The tokens of bidirectional prefixes: each sees all of its prefix, and nothing later, in a document that goes
    on after it.
    """
    ahead = between_diagonals(mask, 1, mask.length)
    ends = np.maximum(last_keys(ahead, starts, stops) + 1, starts)
    whole = Blocks.of(starts, ends, starts, ends, Reason.GIVEN)

    def by_prefix(of: Mask) -> Ints:
        sums = np.append(0, np.cumsum(keys_per_query(of)))
        return sums[ends] - sums[starts]

    size = ends - starts
    sound = (by_prefix(inside(mask, whole)) == size**2) & (by_prefix(ahead) == size * (size - 1) // 2) & (ends < stops)
    return runs_to_flags(starts[sound], ends[sound], mask.length)
