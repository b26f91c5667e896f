"""Finding where two masks differ, without visiting their pairs.

A difference is a run of neighbouring keys that one query sees on one side only. They are ordered by query, then key.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from seqviz.analysis.compare.masks import MaskDifference
from seqviz.core.run_lengths import Bools, Ints, ints, pixel_edges

_PARTS = 1024


@dataclass(frozen=True)
class Difference:
    """On the union's axis."""

    query: int
    key: int
    keys: int
    side: str  # "A" or "B": the one that allows these pairs


def pair_from(masks: MaskDifference, query: int = 0, key: int = 0) -> tuple[int, int] | None:
    """This pair if the masks differ on it, or else the next on which they do."""
    length = masks.matching.union.layout.length
    if query >= length:
        return None
    if (found := _search(_in_row(masks, query), key, length)) is not None:
        return query, found
    row = _search(_rows(masks), query + 1, length)
    return None if row is None else pair_from(masks, row)


def difference_from(masks: MaskDifference, query: int = 0, key: int = 0) -> Difference | None:
    """The one that holds this pair, or else the next."""
    pair = pair_from(masks, query, key)
    return None if pair is None else difference_at(masks, *pair)


def difference_after(masks: MaskDifference, query: int, key: int) -> Difference | None:
    found = difference_from(masks, query, key)
    if found and found.query == query and found.key <= key:
        return difference_from(masks, query, found.key + found.keys)
    return found


def difference_before(masks: MaskDifference, query: int, key: int) -> Difference | None:
    """The last one that starts before this pair."""
    found = _search(_in_row(masks, query), 0, key, last=True)
    if found is None:
        row = _search(_rows(masks), 0, query, last=True)
        return None if row is None else difference_before(masks, row, masks.matching.union.layout.length)
    return difference_at(masks, query, found)


def difference_at(masks: MaskDifference, query: int, key: int) -> Difference:
    row, length = ints([query, query + 1]), masks.matching.union.layout.length
    side = int(masks.counts(row, ints([key, key + 1]))[1].any())

    def interrupted(edges: Ints) -> Bools:
        return masks.counts(row, edges)[side][0] < np.diff(edges)

    before, after = _search(interrupted, 0, key, last=True), _search(interrupted, key + 1, length)
    start = 0 if before is None else before + 1
    return Difference(query, start, (length if after is None else after) - start, "AB"[side])


def _rows(masks: MaskDifference) -> Callable[[Ints], Bools]:
    keys = ints([0, masks.matching.union.layout.length])
    return lambda edges: np.add(*masks.counts(edges, keys)[:2])[:, 0] > 0


def _in_row(masks: MaskDifference, query: int) -> Callable[[Ints], Bools]:
    return lambda edges: np.add(*masks.counts(ints([query, query + 1]), edges)[:2])[0] > 0


def _search(holds: Callable[[Ints], Bools], start: int, stop: int, *, last: bool = False) -> int | None:
    """The first, or last, token of the span that is wanted. `holds` says which parts between edges have any."""
    while start < stop:
        edges = pixel_edges(start, stop, min(_PARTS, stop - start))
        parts = np.flatnonzero(holds(edges))
        if not len(parts):
            break
        start, stop = edges[parts[-last] :][:2].tolist()
        if stop - start == 1:
            return start
    return None
