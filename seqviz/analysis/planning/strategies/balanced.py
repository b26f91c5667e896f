"""Packs as full as best fit decreasing makes them, in steps whose packs cost the same.

Best fit puts like with like, so grouping its packs by cost would give whole steps of one kind of sample. Instead,
samples are dealt over the same number of packs, which gives every pack about the dataset's mix. Packs that cost
about the same form a band, and each band is shared out so that its steps get the same mix.
"""

import numpy as np

from seqviz.analysis.planning.strategies.best_fit import best_fit_decreasing, longest_first
from seqviz.analysis.planning.strategies.dealing import deal
from seqviz.core.progress import Progress
from seqviz.core.run_lengths import Floats, Ints, expand_runs, offsets

_EXTRA_PACKS = 0.01  # at most, as a share of best fit's
_COST_TOLERANCE = 0.015  # within a band; about half of it is idle time
_ATTEMPTS = 4
_TRIAL_PACKS = 2_000


def balanced(lengths: Ints, flops: Floats, budget: int, ranks: int, seed: int, progress: Progress) -> Ints:
    if not len(lengths):
        return lengths
    random = np.random.default_rng(seed)
    pack = _mixed_packs(lengths, budget, random, progress)
    cost = np.asarray(np.bincount(pack, flops), dtype=np.float64)
    by_cost = np.argsort(-cost, kind="stable")
    # The cheapest packs make up a last, short step.
    whole, rest = np.split(by_cost, [len(cost) // ranks * ranks])
    steps = whole[_steps(cost[whole], class_tokens(pack, lengths, lengths)[whole], ranks)]
    # Shuffling within steps too keeps any one rank from always being the slowest.
    steps = random.permuted(random.permutation(steps), axis=1)
    return np.argsort(np.concatenate([steps.ravel(), rest]))[pack]


def class_tokens(group: Ints, tokens: Ints, lengths: Ints) -> Floats:
    """[groups, classes]: the mix of each group. Samples are classed by their lengths, a class to each doubling."""
    octave = np.frexp(lengths)[1]
    octave -= octave.min()
    classes = int(octave.max()) + 1
    cells = np.bincount(group * classes + octave, tokens, (group.max() + 1) * classes)
    return np.asarray(cells, dtype=np.float64).reshape(-1, classes)


def _mixed_packs(lengths: Ints, budget: int, random: np.random.Generator, progress: Progress) -> Ints:
    """Best fit's packs, dealt anew: all of them, or as many as the extra packs allow."""
    order = longest_first(lengths)
    lengths = lengths[order]
    pack = best_fit_decreasing(lengths, budget)
    count = int(pack.max()) + 1
    allowed, turn = int(count * _EXTRA_PACKS), random.permutation(count)[pack]
    # A trial on a few packs tells how many extra ones dealing costs.
    is_trial, dealt = count > 4 * _TRIAL_PACKS, count
    for attempt in range(_ATTEMPTS):
        progress(attempt / _ATTEMPTS, "Balancing")
        if (dealt := _TRIAL_PACKS if is_trial else dealt) < 2:
            break
        chosen = turn < dealt
        new = deal(lengths[chosen], dealt, budget, random)
        extra = int(new.max()) + 1 - dealt
        if extra <= allowed and not is_trial:
            pack = turn + extra
            pack[chosen] = new
            break
        is_trial, dealt = False, min(count, int(dealt * 0.8 * max(allowed, 0.5) / extra)) if extra > 0 else count
    result = np.empty_like(pack)
    result[order] = pack
    return result


def _steps(cost: Floats, mixes: Floats, ranks: int) -> Ints:
    """[steps, ranks], of packs whose costs descend. Each step takes every nth of a band that is sorted by mix."""
    cheapest, sizes, step = -cost[ranks - 1 :: ranks], [], 0
    while step < len(cheapest):
        end = np.searchsorted(cheapest, -cost[step * ranks] * (1 - _COST_TOLERANCE), side="right")
        sizes.append(max(int(end) - step, 1))
        step += sizes[-1]
    steps = np.array(sizes, dtype=np.int64)
    band, place = expand_runs(steps * ranks)
    order = np.lexsort((*np.round(mixes / mixes.sum(axis=1, keepdims=True) * 8).T, band))
    rank, turn = np.divmod(place, steps[band])
    result = np.empty((len(cheapest), ranks), dtype=np.int64)
    result[offsets(steps)[band] + np.where(rank % 2, steps[band] - 1 - turn, turn), rank] = order
    return result
