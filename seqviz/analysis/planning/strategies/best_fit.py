"""Best fit decreasing, with Python work for each run of equal lengths instead of each sample.

The pack that best fits a length stays the best fit for that length until it has no room for another. So a pack
with room r takes r // length samples at once, and so does each of a range of packs with the same room.
"""

from array import array
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Iterable

import numpy as np

from seqviz.analysis.planning.dataset import distinct
from seqviz.core.run_lengths import Ints, ints, run_starts

_SAMPLES_AT_ONCE = 2**17


def best_fit_decreasing(lengths: Ints, budget: int) -> Ints:
    """Equal lengths go in the dataset's order. Of packs with equal room, the one that has had it longest wins."""
    sizes, kind = distinct(lengths)
    counts = np.bincount(kind)
    runs = zip(sizes[::-1].tolist(), counts[::-1].tolist(), strict=True)
    first, packs, each = _placements(runs, budget, int(sizes.min(initial=budget))).T
    visited = np.repeat(first - (np.cumsum(packs) - packs), packs)
    visited += np.arange(len(visited))
    return _handed_out(np.repeat(visited, np.repeat(each, packs)), kind, counts)


def _handed_out(turns: Ints, kind: Ints, counts: Ints) -> Ints:
    """From the pack of each turn, longest first, to that of each sample. In stretches that stay in the CPU's cache."""
    pack, next_turn = np.empty_like(turns), len(kind) - np.cumsum(counts)
    for start in range(0, len(kind), _SAMPLES_AT_ONCE):
        stretch = slice(start, start + _SAMPLES_AT_ONCE)
        order = longest_first(kind[stretch])
        firsts = run_starts(kind[stretch][order])
        kinds, copies = kind[stretch][order[firsts]], np.diff(firsts, append=len(order))
        pack[stretch][order] = turns[np.repeat(next_turn[kinds] - firsts, copies) + np.arange(len(order))]
        next_turn[kinds] += copies
    return pack


def longest_first(lengths: Ints) -> Ints:
    """A stable order. NumPy sorts 16-bit keys by radix, several times faster than wider ones."""
    shortfall = lengths.max(initial=0) - lengths
    order = np.argsort(shortfall.astype(np.uint16), kind="stable")
    if shortfall.max(initial=0) >= 2**16:
        order = order[np.argsort((shortfall >> 16).astype(np.uint16)[order], kind="stable")]
    return order


def _placements(runs: Iterable[tuple[int, int]], budget: int, shortest: int) -> Ints:
    """[placements, 3]: the first of a range of packs, their number, and the samples that each takes next."""
    rooms: list[int] = []  # ascending, each once
    packs_with: dict[int, deque[tuple[int, int]]] = {}  # by room: ranges, as (first, count)
    placements, opened = array("q"), 0

    def place(first: int, packs: int, each: int, room: int) -> None:
        placements.extend((first, packs, each))
        if room in packs_with:
            packs_with[room].append((first, packs))
        elif room >= shortest:
            packs_with[room] = deque([(first, packs)])
            insort(rooms, room)

    for length, left in runs:
        while left:
            best = bisect_left(rooms, length)
            room = rooms[best] if best < len(rooms) else budget
            each = min(room // length, left)
            packs = left // each
            if room == budget:
                first, opened = opened, opened + packs
            else:
                ranges = packs_with[room]
                first, available = ranges.popleft()
                if available > packs:
                    ranges.appendleft((first + packs, available - packs))
                else:
                    packs = available
                    if not ranges:
                        del rooms[best], packs_with[room]
            place(first, packs, each, room - each * length)
            left -= packs * each
    return ints(placements).reshape(-1, 3)
