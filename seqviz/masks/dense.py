"""Blocks from a mask that someone else has already built."""

import numpy as np

from seqviz import limits
from seqviz.masks.blocks import Blocks, Reason
from seqviz.runs import Bools, Ints, changes

_CELLS_AT_ONCE = 2**24


def dense_blocks(allowed: Bools) -> Blocks:
    """Runs of keys, joined down the rows where they stay the same or grow as a causal mask does."""
    q, k0, k1 = _key_runs(allowed)
    order = np.lexsort((q, k0))
    q, k0, k1 = q[order], k0[order], k1[order]
    # Only a row's last run may slope: its rectangle would cover any run to the right of it.
    row_end = np.zeros(len(allowed), dtype=np.int64)
    np.maximum.at(row_end, q, k1)
    causal = (k1 == q + 1) & (k1 == row_end[q])
    first = changes(k0, q - np.arange(len(q)), np.where(causal, -1, k1))
    last = np.append(first[1:], len(q))[: len(first)] - 1
    return Blocks.of(q[first], q[last] + 1, k0[first], k1[last], Reason.GIVEN, np.where(causal[first], 0, k1[last]))


def _key_runs(allowed: Bools) -> tuple[Ints, Ints, Ints]:
    rows = max(1, _CELLS_AT_ONCE // max(1, allowed.shape[1]))
    found = [np.zeros((2, 0), dtype=np.int64)]
    for top in range(0, len(allowed), rows):
        q, k = np.nonzero(np.diff(allowed[top : top + rows], axis=1, prepend=False, append=False))
        found.append(np.stack([q + top, k]))
        runs = sum(part.shape[1] for part in found) // 2
        limits.require_within(runs, limits.KEY_RUNS, "runs of keys", "Save fewer rows of this mask.")
    q, k = np.concatenate(found, axis=1)
    return q[::2], k[::2], k[1::2]
