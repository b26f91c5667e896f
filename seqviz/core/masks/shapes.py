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

_FEW_PAIRS = 2**13  # of a query and a block, up to which trying them all is quicker than sorting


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
    blocks = mask.blocks
    if not blocks.grids and len(queries) * len(blocks) <= _FEW_PAIRS:
        query = queries[:, None]  # against [blocks]
        first = np.maximum(np.maximum(blocks.k0, query + blocks.floor), key_edges[0])
        stop = np.minimum(np.minimum(blocks.k1, query + blocks.diagonal + 1), key_edges[1])
        return ints((np.maximum(stop - first, 0) * ((blocks.q0 <= query) & (query < blocks.q1))).sum(axis=1))
    query_edges = np.union1d(queries, queries + 1)
    return mask.counts(query_edges, key_edges)[np.searchsorted(query_edges, queries), 0]


def queries_per_key(mask: Mask) -> Ints:
    """Count the queries that see each key: the column sums of the mask."""
    return mask.counts(ints([0, mask.length]), np.arange(mask.length + 1))[0]


def inside(mask: Mask, blocks: Blocks) -> Mask:
    """Return the part of the mask that lies inside these blocks."""
    return Mask(mask.length, intersection(mask.blocks, blocks))


def between_diagonals(mask: Mask, floor: int, diagonal: int) -> Mask:
    """The pairs with floor ≤ k − q ≤ diagonal."""
    return inside(mask, Blocks.of(0, mask.length, 0, mask.length, Reason.GIVEN, diagonal, floor))


def last_keys(mask: Mask, queries: Ints, before: Ints) -> Ints:
    """For each of these ascending queries, find the last key below `before` that it sees, or −1 if it sees none."""
    rows = inside(mask, Blocks.of(queries, queries + 1, 0, before, Reason.GIVEN)).blocks
    rows = rows[rows.areas > 0]
    # A plain block ends at its last key. In a block with a grid, that key is found by bisection.
    low, high = np.where(rows.gridded, rows.k0, rows.k1 - 1), rows.k1
    while (high - low > 1).any():
        middle = (low + high) // 2
        later = rows.cut(rows.q0, rows.q1, middle, rows.k1).areas > 0
        low, high = np.where(later, middle, low), np.where(later, high, middle)
    last = np.full(len(queries), -1)
    np.maximum.at(last, np.searchsorted(queries, rows.q0), low)
    return last


def tree_branch_starts(mask: Mask, tokens: Ints, positions: NDArray[Any]) -> Bools:
    """Say which of these tokens start a branch of a tree, as in speculative decoding.

    A token's parent is the last earlier key that it sees. The token starts a branch if its position is the parent's
    plus one, and it sees exactly one key more than the parent does.
    """
    parent = last_keys(mask, tokens, tokens)
    follows = (parent >= 0) & (positions[tokens] == positions[parent] + 1)
    if follows.any():
        keys = keys_per_query(mask)
        follows &= keys[tokens] == keys[parent] + 1
    return follows


def diffusion_copies(mask: Mask, boundaries: Boundaries, padding: Bools, row_edges: Ints) -> tuple[Ints, Ints]:
    """Recognise block diffusion. Returns the starts of the noised segments, and the starts of their clean copies.

    A noised segment has a clean copy of the same length. Each of its blocks sees exactly the earlier blocks of that
    copy, and the copy sees no other segment. A batch row in which any other pair crosses a boundary is left out.
    """
    length, start = mask.length, boundaries.starts
    stop, segment = boundaries.stops, boundaries.sample_of_token
    across_segments = Blocks.join(
        Blocks.of(start, stop, 0, start, Reason.GIVEN), Blocks.of(start, stop, stop, length, Reason.GIVEN)
    )
    outside = inside(mask, across_segments)
    if not outside.count():
        return ints([]), ints([])
    outside_keys = keys_per_query(outside) * ~padding
    size = np.add.reduceat(~padding, start, dtype=np.int64)  # [segments]
    looks_out = np.add.reduceat(outside_keys, start) > 0  # [segments]
    # A segment that sees another one is taken to be noised. Its copy is the one that its last token sees last.
    noised = np.flatnonzero(looks_out)
    copy = np.zeros(len(start), dtype=np.int64)
    copy[noised] = segment[last_keys(outside, (start + size - 1)[noised], np.full(len(noised), length))]

    # A diffusion block is a run of tokens that see equally many outside keys. Those must be the first keys of the
    # copy, and as many as there are tokens before the block.
    first = run_starts(segment, outside_keys, padding)
    last, keys_from = np.append(first[1:], length), start[copy[segment[first]]]
    expected = Blocks.of(first, last, keys_from, keys_from + outside_keys[first], Reason.GIVEN)
    fits = keys_per_query(inside(outside, expected)) == outside_keys
    fits &= np.repeat(outside_keys[first] == first - start[segment[first]], last - first)
    is_diffusion = np.logical_and.reduceat(fits | padding, start) & (size[copy] == size) & ~looks_out[copy]
    row = find_run(row_edges[:-1], start)
    noised = noised[~np.isin(row[noised], row[looks_out & ~is_diffusion])]
    return start[noised], start[copy[noised]]


def bidirectional_prefixes(mask: Mask, starts: Ints, stops: Ints) -> Bools:
    """Flag the tokens of bidirectional prefixes, as in a prefix LM, in the samples with these starts and stops.

    Every token of such a prefix sees the whole prefix and nothing after it, and the sample goes on after the prefix.
    """
    ahead = between_diagonals(mask, 1, mask.length)
    ends = np.maximum(last_keys(ahead, starts, stops) + 1, starts)
    whole = Blocks.of(starts, ends, starts, ends, Reason.GIVEN)

    def by_prefix(part: Mask) -> Ints:
        sums = np.append(0, np.cumsum(keys_per_query(part)))
        return sums[ends] - sums[starts]

    size = ends - starts
    sees_whole_prefix = by_prefix(inside(mask, whole)) == size**2
    sees_nothing_after = by_prefix(ahead) == size * (size - 1) // 2
    is_prefix = sees_whole_prefix & sees_nothing_after & (ends < stops)
    return runs_to_flags(starts[is_prefix], ends[is_prefix], mask.length)
