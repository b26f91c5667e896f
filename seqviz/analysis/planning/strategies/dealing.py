"""Dealing samples over a given number of packs, so that all get about the same mix."""

import numpy as np

from seqviz.analysis.planning.strategies.best_fit import best_fit_decreasing
from seqviz.core.run_lengths import Ints, ints, run_starts

_TRADING_ROUNDS = 48
# Trading stops when this many rounds have left this share of the excess.
_PATIENCE, _LITTLE_PROGRESS = 6, 0.95


def deal(lengths: Ints, count: int, budget: int, random: np.random.Generator) -> Ints:
    """`lengths` descend. What will not fit in `count` packs goes to further ones."""
    pack = _to_emptiest(lengths, count)
    load = ints(np.bincount(pack, lengths, count))
    excesses = [np.maximum(load - budget, 0).sum()]
    while excesses[-1] and len(excesses) <= _TRADING_ROUNDS:
        pack, load = _traded(lengths, pack, load, budget, random)
        excesses.append(np.maximum(load - budget, 0).sum())
        if len(excesses) > _PATIENCE and excesses[-1] > _LITTLE_PROGRESS * excesses[-1 - _PATIENCE]:
            break
    evicted = _evicted(lengths, pack, load, budget)
    pack[evicted] = count + best_fit_decreasing(lengths[evicted], budget)
    return pack


def _to_emptiest(lengths: Ints, count: int) -> Ints:
    """Each length in turn to the emptiest pack, whatever the budget. A round serves many packs at once."""
    pack = np.empty(len(lengths), dtype=np.int64)
    packs, load, done = np.arange(count), np.zeros(count, dtype=np.int64), 0
    while done < len(lengths):
        hand = lengths[done : done + count]
        after = load[: len(hand)] + hand
        # The round ends where a pack that has been served is the emptiest again.
        served = int(np.count_nonzero(load[: len(hand)] <= np.minimum.accumulate(after)))
        pack[done : done + served], load[:served] = packs[:served], after[:served]
        order = np.argsort(load, kind="stable")
        packs, load, done = packs[order], load[order], done + served
    return pack


def _traded(lengths: Ints, pack: Ints, load: Ints, budget: int, random: np.random.Generator) -> tuple[Ints, Ints]:
    """Each overfull pack meets one with room, and makes the swap or gift that leaves the two most even."""
    over, under = (random.permutation(np.flatnonzero(which)) for which in (load > budget, load < budget))
    meetings = min(len(over), len(under))
    over, under = over[:meetings], under[:meetings]
    meeting = np.full(len(load), -1)
    meeting[over] = meeting[under] = np.arange(meetings)
    members = np.flatnonzero((meeting >= 0)[pack])
    gives = load[pack[members]] > budget
    given, takeable = members[gives], members[~gives]

    # What can be taken in return, by meeting and then length. Taking nothing (-1) makes a gift.
    stride = budget + 1
    keys = np.concatenate([np.arange(meetings) * stride, meeting[pack[takeable]] * stride + lengths[takeable]])
    order = np.argsort(keys)
    keys, takeable = keys[order], np.concatenate([np.full(meetings, -1), takeable])[order]

    own = meeting[pack[given]]
    gap, offer = (load[over] - load[under])[own], own * stride + lengths[given]
    above = np.minimum(np.searchsorted(keys, offer - gap // 2), len(keys) - 1)
    near = np.stack([above, np.maximum(above - 1, 0)])
    moved = offer - keys[near]
    unevenness = np.where(keys[near] // stride == own, np.abs(gap - 2 * moved), gap)
    taken, unevenness = takeable[near[unevenness.argmin(axis=0), np.arange(len(own))]], unevenness.min(axis=0)

    useful = np.flatnonzero(unevenness < gap)
    useful = useful[np.lexsort((unevenness[useful], own[useful]))]
    best = useful[run_starts(own[useful])]
    swaps = best[taken[best] >= 0]
    pack = pack.copy()
    pack[given[best]], pack[taken[swaps]] = under[own[best]], over[own[swaps]]
    return pack, ints(np.bincount(pack, lengths, len(load)))


def _evicted(lengths: Ints, pack: Ints, load: Ints, budget: int) -> Ints:
    """The shortest samples of each overfull pack, as many as bring it within the budget."""
    members = np.flatnonzero((load > budget)[pack])
    members = members[np.argsort(pack[members], kind="stable")]
    running, starts = np.cumsum(lengths[members]), run_starts(pack[members])
    before = np.repeat((running - lengths[members])[starts], np.diff(starts, append=len(members)))
    return members[running - before > budget]
