"""Dealing samples over a given number of packs, so that all get about the same mix."""

import numpy as np

from seqviz.analysis.planning.strategies.best_fit import best_fit_decreasing
from seqviz.core.run_lengths import Ints, ints, run_starts

_TRADING_ROUNDS = 48
# Trading stops when this many rounds have left this share of the excess.
_PATIENCE, _LITTLE_PROGRESS = 6, 0.95


def deal(lengths: Ints, count: int, budget: int, random: np.random.Generator) -> Ints:
    """Spread samples, which are given longest first, over `count` packs, and return each sample's pack.

    Samples first go to the emptiest pack, whatever the budget. Overfull packs then trade samples with packs that have
    room. What still does not fit goes to further packs.
    """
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
    """Give each sample in turn to the emptiest pack. The packs are kept sorted by load, so a round serves many."""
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
    """Run one round of trading, and return the new pack of each sample and the new load of each pack.

    Each overfull pack meets a random pack with room. It gives that pack one sample and may take one back, choosing the
    trade that leaves the two loads closest.
    """
    over = random.permutation(np.flatnonzero(load > budget))
    under = random.permutation(np.flatnonzero(load < budget))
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

    # For each sample that could be given, the best one to take back is shorter by half the gap between the loads.
    # The two keys next to that ideal are the candidates.
    given_meeting = meeting[pack[given]]
    gap = (load[over] - load[under])[given_meeting]
    given_key = given_meeting * stride + lengths[given]
    above = np.minimum(np.searchsorted(keys, given_key - gap // 2), len(keys) - 1)
    candidates = np.stack([above, np.maximum(above - 1, 0)])  # [2, given]
    tokens_moved = given_key - keys[candidates]
    in_same_meeting = keys[candidates] // stride == given_meeting
    candidate_gaps = np.where(in_same_meeting, np.abs(gap - 2 * tokens_moved), gap)
    taken = takeable[candidates[candidate_gaps.argmin(axis=0), np.arange(len(given))]]
    new_gap = candidate_gaps.min(axis=0)

    # Each meeting makes its one best trade, if that narrows the gap.
    useful = np.flatnonzero(new_gap < gap)
    useful = useful[np.lexsort((new_gap[useful], given_meeting[useful]))]
    best = useful[run_starts(given_meeting[useful])]
    swaps = best[taken[best] >= 0]
    pack = pack.copy()
    pack[given[best]] = under[given_meeting[best]]
    pack[taken[swaps]] = over[given_meeting[swaps]]
    return pack, ints(np.bincount(pack, lengths, len(load)))


def _evicted(lengths: Ints, pack: Ints, load: Ints, budget: int) -> Ints:
    """Choose the shortest samples of each overfull pack, as many as must leave to bring it within the budget."""
    members = np.flatnonzero((load > budget)[pack])
    members = members[np.argsort(pack[members], kind="stable")]
    running, starts = np.cumsum(lengths[members]), run_starts(pack[members])
    before = np.repeat((running - lengths[members])[starts], np.diff(starts, append=len(members)))
    return members[running - before > budget]
