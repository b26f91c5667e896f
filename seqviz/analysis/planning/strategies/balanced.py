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
    """Return each sample's pack, numbered so that every `ranks` consecutive packs make one step."""
    if not len(lengths):
        return lengths
    random = np.random.default_rng(seed)
    pack = _mixed_packs(lengths, budget, random, progress)
    cost = np.asarray(np.bincount(pack, flops), dtype=np.float64)
    by_cost = np.argsort(-cost, kind="stable")
    # The cheapest packs make up a last, short step.
    in_full_steps, rest = np.split(by_cost, [len(cost) // ranks * ranks])
    mixes = class_tokens(pack, lengths, lengths)
    steps = in_full_steps[_group_into_steps(cost[in_full_steps], mixes[in_full_steps], ranks)]  # [steps, ranks]
    # Shuffling within steps too keeps any one rank from always being the slowest.
    steps = random.permuted(random.permutation(steps), axis=1)
    new_number = np.argsort(np.concatenate([steps.ravel(), rest]))
    return new_number[pack]


def class_tokens(group: Ints, tokens: Ints, lengths: Ints) -> Floats:
    """Add up `tokens` by group and by length class, giving each group's mix as [groups, classes].

    A class spans one doubling of the sample's length, such as 512 to 1,023.
    """
    octave = np.frexp(lengths)[1]
    octave -= octave.min()
    classes = int(octave.max()) + 1
    cells = np.bincount(group * classes + octave, tokens, (group.max() + 1) * classes)
    return np.asarray(cells, dtype=np.float64).reshape(-1, classes)


def _mixed_packs(lengths: Ints, budget: int, random: np.random.Generator, progress: Progress) -> Ints:
    """Pack by best fit, and then deal the samples of those packs anew, so that every pack gets the same mix.

    Dealing packs less tightly. If dealing all packs would add more than _EXTRA_PACKS, only some of them are dealt.
    """
    order = longest_first(lengths)
    lengths = lengths[order]
    pack = best_fit_decreasing(lengths, budget)
    pack_count = int(pack.max()) + 1
    allowed_extra = int(pack_count * _EXTRA_PACKS)
    shuffled_pack = random.permutation(pack_count)[pack]
    # On a large dataset, the first attempt is a trial on a few packs, which tells how many extra ones dealing costs.
    is_trial = pack_count > 4 * _TRIAL_PACKS
    packs_to_deal = _TRIAL_PACKS if is_trial else pack_count
    for attempt in range(_ATTEMPTS):
        progress(attempt / _ATTEMPTS, "Balancing")
        if packs_to_deal < 2:
            break
        chosen = shuffled_pack < packs_to_deal
        dealt = deal(lengths[chosen], packs_to_deal, budget, random)
        extra = int(dealt.max()) + 1 - packs_to_deal
        if extra <= allowed_extra and not is_trial:
            pack = shuffled_pack + extra
            pack[chosen] = dealt
            break
        is_trial = False
        if extra > 0:
            # Extra packs grow about in proportion to the packs dealt. Aim a little under the limit.
            packs_to_deal = min(pack_count, int(packs_to_deal * 0.8 * max(allowed_extra, 0.5) / extra))
        else:
            packs_to_deal = pack_count
    result = np.empty_like(pack)
    result[order] = pack
    return result


def _group_into_steps(cost: Floats, mixes: Floats, ranks: int) -> Ints:
    """Group packs, which are given dearest first, into steps. Returns their indexes as [steps, ranks].

    A band is a number of steps' worth of packs that cost about the same. It is sorted by mix, and dealt back and forth
    over its steps, so that each step gets packs from all through it.
    """
    # Costs are negated because `searchsorted` needs them to ascend.
    cheapest_of_step = -cost[ranks - 1 :: ranks]
    step_count = len(cheapest_of_step)
    band_sizes: list[int] = []
    step = 0
    while step < step_count:
        band_stop = np.searchsorted(cheapest_of_step, -cost[step * ranks] * (1 - _COST_TOLERANCE), side="right")
        band_sizes.append(max(int(band_stop) - step, 1))
        step += band_sizes[-1]
    band_steps = np.array(band_sizes, dtype=np.int64)

    band, index_in_band = expand_runs(band_steps * ranks)
    mix_in_eighths = np.round(mixes / mixes.sum(axis=1, keepdims=True) * 8)
    order = np.lexsort((*mix_in_eighths.T, band))
    rank, turn = np.divmod(index_in_band, band_steps[band])
    step_in_band = np.where(rank % 2, band_steps[band] - 1 - turn, turn)
    result = np.empty((step_count, ranks), dtype=np.int64)
    result[offsets(band_steps)[band] + step_in_band, rank] = order
    return result
