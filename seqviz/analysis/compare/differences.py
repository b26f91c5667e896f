"""Finding where two masks differ, without visiting their pairs.

A difference is a run of neighbouring keys that one query sees on one side only. They are ordered by query, then key.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from seqviz.analysis.compare.masks import MaskDifference
from seqviz.core.run_lengths import Bools, Ints, ints, pixel_edges

_PARTS = 1024  # into which each step of a search divides its span

_SpanTest = Callable[[Ints], Bools]
"""Takes the edges of some spans, and flags the spans that hold a token that is searched for."""


@dataclass(frozen=True)
class DifferingKeys:
    """A run of keys that a query sees in one mask only. The indexes are on the axis of `Matching.union`."""

    query: int
    key: int  # the first of the run
    keys: int  # how many there are
    side: str  # "A" or "B": the one that allows these pairs


def pair_from(masks: MaskDifference, query: int = 0, key: int = 0) -> tuple[int, int] | None:
    """Find the first pair at or after (query, key) on which the masks differ."""
    length = masks.matching.union.layout.length
    if query >= length:
        return None
    next_key = _search(_keys_differ(masks, query), key, length)
    if next_key is not None:
        return query, next_key
    next_query = _search(_queries_differ(masks), query + 1, length)
    return None if next_query is None else pair_from(masks, next_query)


def difference_from(masks: MaskDifference, query: int = 0, key: int = 0) -> DifferingKeys | None:
    """Find the difference that holds this pair, or else the next one."""
    pair = pair_from(masks, query, key)
    return None if pair is None else difference_at(masks, *pair)


def difference_after(masks: MaskDifference, query: int, key: int) -> DifferingKeys | None:
    """Find the first difference that starts after this pair."""
    difference = difference_from(masks, query, key)
    if difference and difference.query == query and difference.key <= key:
        return difference_from(masks, query, difference.key + difference.keys)
    return difference


def difference_before(masks: MaskDifference, query: int, key: int) -> DifferingKeys | None:
    """Find the last difference that starts before this pair."""
    previous_key = _search(_keys_differ(masks, query), 0, key, last=True)
    if previous_key is not None:
        return difference_at(masks, query, previous_key)
    previous_query = _search(_queries_differ(masks), 0, query, last=True)
    if previous_query is None:
        return None
    return difference_before(masks, previous_query, masks.matching.union.layout.length)


def difference_at(masks: MaskDifference, query: int, key: int) -> DifferingKeys:
    """Widen a pair on which the masks differ to the whole run of keys around it."""
    row, length = ints([query, query + 1]), masks.matching.union.layout.length
    side = "B" if masks.counts(row, ints([key, key + 1]))[1].any() else "A"

    def interrupts_run(edges: Ints) -> Bools:
        only_a, only_b, _ = masks.counts(row, edges)
        only_this_side = only_a if side == "A" else only_b
        return only_this_side[0] < np.diff(edges)

    before = _search(interrupts_run, 0, key, last=True)
    after = _search(interrupts_run, key + 1, length)
    start = 0 if before is None else before + 1
    stop = length if after is None else after
    return DifferingKeys(query, start, stop - start, side)


def _queries_differ(masks: MaskDifference) -> _SpanTest:
    """Make a test for queries on which the masks differ at any key."""
    all_keys = ints([0, masks.matching.union.layout.length])

    def test(edges: Ints) -> Bools:
        only_a, only_b, _ = masks.counts(edges, all_keys)
        return (only_a + only_b)[:, 0] > 0

    return test


def _keys_differ(masks: MaskDifference, query: int) -> _SpanTest:
    """Make a test for keys that this query sees in one mask only."""

    def test(edges: Ints) -> Bools:
        only_a, only_b, _ = masks.counts(ints([query, query + 1]), edges)
        return (only_a + only_b)[0] > 0

    return test


def _search(test: _SpanTest, start: int, stop: int, *, last: bool = False) -> int | None:
    """Find the first (or last) token of [start, stop) that passes the test, by narrowing the span step by step."""
    while start < stop:
        edges = pixel_edges(start, stop, min(_PARTS, stop - start))
        hits = np.flatnonzero(test(edges))
        if not len(hits):
            return None
        part = hits[-1] if last else hits[0]
        start, stop = int(edges[part]), int(edges[part + 1])
        if stop - start == 1:
            return start
    return None
