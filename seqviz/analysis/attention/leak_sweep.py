"""Real attention for every sample at once, to find the outputs that depend on another sample."""

from dataclasses import dataclass

import numpy as np

from seqviz.analysis.attention.probe import NO_KEY, Probe
from seqviz.core.masks import Mask
from seqviz.core.masks.leaks import leaks
from seqviz.core.masks.shapes import keys_per_query
from seqviz.core.progress import Progress
from seqviz.core.run_lengths import Ints, expand_runs, offsets

_NEAR_BOUNDARY = 16  # queries on each side of a sample boundary


@dataclass(frozen=True, eq=False)
class LeakSweep:
    """The queries whose outputs depend on another sample, under one mask."""

    queries: Ints
    keys: Ints  # for each of those queries, the key of another sample that has the most weight
    run: int  # how many queries were run
    untested: bool  # whether the mask lets some query that was not run see another sample
    agrees: bool  # whether, among the queries that were run, exactly those leak that the mask predicts


def sweep(probe: Probe, most_pairs: int, most_queries: int, progress: Progress) -> LeakSweep:
    """Run every query if the limits allow it, and otherwise those that are most likely to leak."""
    mask, layout = probe.mask, probe.head.layout
    leaked = leaks(mask, layout)
    if mask.count() <= most_pairs and mask.length <= most_queries:
        queries = np.arange(mask.length)
    else:
        queries = _likeliest_queries(probe, leaked, most_pairs, most_queries)
    keys = probe.foreign_keys(queries, progress)
    has_leak = keys != NO_KEY
    predicted_pairs = keys_per_query(leaked, queries)
    return LeakSweep(
        queries[has_leak],
        keys[has_leak],
        run=len(queries),
        untested=int(predicted_pairs.sum()) < leaked.count(),
        agrees=np.array_equal(has_leak, predicted_pairs > 0),
    )


def _likeliest_queries(probe: Probe, leaked: Mask, most_pairs: int, most_queries: int) -> Ints:
    """Choose first the queries that the mask lets see another sample, and then those near a sample boundary."""
    leaking_blocks = leaked.blocks[leaked.blocks.areas > 0]
    suspects = _first_tokens(leaking_blocks.q0, leaking_blocks.q1, most_queries)
    suspects = suspects[keys_per_query(leaked, suspects) > 0]

    boundaries = probe.head.layout.sample_runs[0]
    starts = np.maximum(boundaries - _NEAR_BOUNDARY, 0)
    stops = np.minimum(boundaries + _NEAR_BOUNDARY, probe.mask.length)
    queries = np.concatenate([suspects, _first_tokens(starts, stops, most_queries)])

    _, first_occurrences = np.unique(queries, return_index=True)
    queries = queries[np.sort(first_occurrences)][:most_queries]
    within_limit = int(np.searchsorted(np.cumsum(keys_per_query(probe.mask, queries)), most_pairs))
    return np.sort(queries[: max(1, within_limit)])


def _first_tokens(start: Ints, stop: Ints, most: int) -> Ints:
    """List the tokens in these runs, which may overlap, in order and up to `most` of them."""
    order = np.argsort(start, kind="stable")
    # Trim from each run what the runs before it cover.
    stop = np.maximum.accumulate(stop[order])
    start = np.maximum(start[order], np.append(0, stop[:-1]))
    tokens_before = offsets(np.maximum(stop - start, 0))
    run, offset = expand_runs(np.diff(np.minimum(tokens_before, most)))
    return start[run] + offset
