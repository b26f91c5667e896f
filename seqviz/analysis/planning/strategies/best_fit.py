"""Best fit decreasing: samples go longest first, each into the fullest pack that has room for it.

To be quick, the Python loop runs over groups of equal lengths and not over samples.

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
    """Return each sample's pack.

    Equal lengths go in the dataset's order. Of packs with equal room, the one that has had it longest wins.
    """
    sizes, kind = distinct(lengths)
    counts = np.bincount(kind)
    groups = zip(sizes[::-1].tolist(), counts[::-1].tolist(), strict=True)
    first_pack, pack_count, per_pack = _placements(groups, budget, int(sizes.min(initial=budget))).T
    # Expand each placement's range into its packs, and then each pack into the samples that it takes.
    visited_packs = np.repeat(first_pack - (np.cumsum(pack_count) - pack_count), pack_count)
    visited_packs += np.arange(len(visited_packs))
    sorted_packs = np.repeat(visited_packs, np.repeat(per_pack, pack_count))
    return _in_dataset_order(sorted_packs, kind, counts)


def _in_dataset_order(sorted_packs: Ints, kind: Ints, counts: Ints) -> Ints:
    """Put the samples' packs, which are listed longest sample first, back in the dataset's order.

    One sort of all samples would do the same. Stretches that stay in the CPU's cache are quicker.
    """
    pack = np.empty_like(sorted_packs)
    next_index = len(kind) - np.cumsum(counts)  # for each kind, where its next sample is in `sorted_packs`
    for start in range(0, len(kind), _SAMPLES_AT_ONCE):
        stretch = slice(start, start + _SAMPLES_AT_ONCE)
        order = longest_first(kind[stretch])
        firsts = run_starts(kind[stretch][order])
        kinds, copies = kind[stretch][order[firsts]], np.diff(firsts, append=len(order))
        pack[stretch][order] = sorted_packs[np.repeat(next_index[kinds] - firsts, copies) + np.arange(len(order))]
        next_index[kinds] += copies
    return pack


def longest_first(lengths: Ints) -> Ints:
    """Return the stable order that sorts the lengths from longest to shortest.

    NumPy sorts 16-bit keys by radix, several times faster than wider ones. So this sorts by the low 16 bits, and then
    by the high ones if there are any.
    """
    shortfall = lengths.max(initial=0) - lengths
    order = np.argsort(shortfall.astype(np.uint16), kind="stable")
    if shortfall.max(initial=0) >= 2**16:
        order = order[np.argsort((shortfall >> 16).astype(np.uint16)[order], kind="stable")]
    return order


def _placements(groups: Iterable[tuple[int, int]], budget: int, shortest: int) -> Ints:
    """Place groups of equal samples, given as (length, count) and longest first.

    Returns:
        [placements, 3]: the first of a range of packs, the number of packs, and the samples that each takes next.
    """
    rooms: list[int] = []  # the distinct amounts of room that packs have left, sorted
    packs_by_room: dict[int, deque[tuple[int, int]]] = {}  # ranges of packs, as (first, count)
    placements = array("q")
    opened = 0  # packs

    def place(first: int, packs: int, per_pack: int, room_left: int) -> None:
        placements.extend((first, packs, per_pack))
        if room_left in packs_by_room:
            packs_by_room[room_left].append((first, packs))
        elif room_left >= shortest:
            packs_by_room[room_left] = deque([(first, packs)])
            insort(rooms, room_left)

    for length, unplaced in groups:
        while unplaced:
            best = bisect_left(rooms, length)
            room = rooms[best] if best < len(rooms) else budget
            per_pack = min(room // length, unplaced)
            packs = unplaced // per_pack
            if room == budget:  # no open pack has room, so open new ones
                first = opened
                opened += packs
            else:
                ranges = packs_by_room[room]
                first, available = ranges.popleft()
                if available > packs:
                    ranges.appendleft((first + packs, available - packs))
                else:
                    packs = available
                    if not ranges:
                        del rooms[best], packs_by_room[room]
            place(first, packs, per_pack, room - per_pack * length)
            unplaced -= packs * per_pack
    return ints(placements).reshape(-1, 3)
