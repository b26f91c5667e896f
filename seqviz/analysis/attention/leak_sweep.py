"""Real attention for every sample at once, to find the outputs that depend on another sample."""

from dataclasses import dataclass

import numpy as np

from seqviz.analysis.attention.probe import NO_KEY, Probe
from seqviz.core.masks.leaks import leaks
from seqviz.core.masks.shapes import keys_per_query
from seqviz.core.progress import Progress
from seqviz.core.run_lengths import Ints, expand_runs, offsets

_AT_A_BOUNDARY = 16


@dataclass(frozen=True, eq=False)
class LeakSweep:
    """One mask's outputs that moved with another sample, each with the foreign key that weighed most."""

    queries: Ints
    keys: Ints
    run: int  # how many queries
    untested: bool  # whether some were left out that the mask lets see another sample
    agrees: bool  # whether those that moved are, of those that were run, exactly the ones that the mask predicts


def sweep(probe: Probe, most_pairs: int, most_queries: int, progress: Progress) -> LeakSweep:
    """Runs every query if the limits allow. Else first those that can see another sample, then the samples' ends."""
    mask, layout = probe.mask, probe.head.layout
    leaked = leaks(mask, layout)
    if mask.count() <= most_pairs and mask.length <= most_queries:
        queries = np.arange(mask.length)
    else:
        edges, rows = layout.sample_runs[0], leaked.blocks[leaked.blocks.areas > 0]
        suspects = _tokens(rows.q0, rows.q1, most_queries)
        ends = _tokens(
            np.maximum(edges - _AT_A_BOUNDARY, 0), np.minimum(edges + _AT_A_BOUNDARY, mask.length), most_queries
        )
        wanted = np.concatenate([suspects[keys_per_query(leaked, suspects) > 0], ends])
        wanted = wanted[np.sort(np.unique(wanted, return_index=True)[1])][:most_queries]
        queries = np.sort(wanted[: max(1, int(np.searchsorted(np.cumsum(keys_per_query(mask, wanted)), most_pairs)))])
    keys, predicted = probe.foreign_keys(queries, progress), keys_per_query(leaked, queries)
    moved = keys != NO_KEY
    untested = int(predicted.sum()) < leaked.count()
    return LeakSweep(queries[moved], keys[moved], len(queries), untested, np.array_equal(moved, predicted > 0))


def _tokens(start: Ints, stop: Ints, most: int) -> Ints:
    """The first of the tokens in these runs, which may overlap."""
    order = np.argsort(start, kind="stable")
    stop = np.maximum.accumulate(stop[order])
    start = np.maximum(start[order], np.append(0, stop[:-1]))
    run, place = expand_runs(np.diff(np.minimum(offsets(np.maximum(stop - start, 0)), most)))
    return start[run] + place
