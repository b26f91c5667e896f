"""Strategies that read the dataset once, from front to back, as a data loader does."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from seqviz.core.errors import SeqvizError
from seqviz.core.progress import Progress
from seqviz.core.run_lengths import Ints, offsets

DROPPED = -1
"""The pack of a sample that is in none."""

# BAGEL's limits at its own budget. For another budget, the three lengths are scaled.
_BAGEL_BUDGET = 36_864
_BAGEL_LONGEST = 16_384  # a longer sample is dropped
_BAGEL_DRAW_UNDER = 16_384  # a pack with fewer tokens takes from the buffer first
_BAGEL_CLOSE_AT = 32_768  # a pack with this many tokens is finished
_BAGEL_BUFFER = 50  # samples
_ROWS_AT_ONCE = 65_536


def padded(lengths: Ints, budget: int, batch_size: int | None) -> Ints:
    """Make batches of a fixed size. By default, that is as many rows of the longest sample as fit in the budget."""
    longest = int(lengths.max(initial=1))
    size = batch_size or budget // longest
    starts = np.arange(0, len(lengths), size)
    if len(lengths):
        largest = int((np.maximum.reduceat(lengths, starts) * np.diff(starts, append=len(lengths))).max())
        if largest > budget:
            raise SeqvizError(
                f"Batches of {size:,} samples pad to as many as {largest:,} tokens, over the budget of {budget:,}. "
                f"Use batches of {budget // longest:,}, or a larger budget."
            )
    return np.arange(len(lengths)) // size


def sequential(lengths: Ints, budget: int) -> Ints:
    """Fill packs in order, starting a new one when a sample does not fit: `[3, 3, 3]` in 7 gives `[0, 0, 1]`."""
    edges = offsets(lengths)
    # Where the next pack would start, for a pack that starts at each sample.
    next_start = np.searchsorted(edges, edges[:-1] + budget, side="right") - 1
    starts_pack = np.zeros(len(lengths), dtype=bool)
    # Here and below, loops go through `.data`: a memoryview is much quicker than an array for single items.
    next_start_view, starts_pack_view = next_start.data, starts_pack.data
    sample = 0
    while sample < len(lengths):
        starts_pack_view[sample] = True
        sample = next_start_view[sample]
    return np.cumsum(starts_pack) - 1


def cosmos(lengths: Ints, budget: int, lookahead: int, max_samples: int | None, progress: Progress) -> Ints:
    """Pack as Cosmos's data loader does.

    A sample that does not fit is set aside, and gets the first turn at the next pack. A pack closes when `lookahead`
    samples have been set aside, or when it has `max_samples`. It always stays strictly under the budget, and a sample
    that does not fit even in an empty pack is dropped.
    """
    result = np.full(len(lengths), DROPPED)
    stream, pack_of = _stream(lengths, progress), result.data
    waiting: deque[tuple[int, int]] = deque()  # set aside by earlier packs
    set_aside: list[tuple[int, int]] = []  # by this pack
    pack = tokens = samples = 0
    while True:
        entry = waiting.popleft() if waiting else next(stream, None)
        if entry is not None:
            sample, length = entry
            if tokens + length < budget:
                pack_of[sample] = pack
                tokens += length
                samples += 1
            elif samples:
                set_aside.append(entry)
        elif not set_aside:
            return result
        if entry is None or len(set_aside) == lookahead or samples == max_samples:
            waiting.extendleft(reversed(set_aside))
            set_aside = []
            pack += 1
            tokens = samples = 0


def bagel(lengths: Ints, budget: int, progress: Progress) -> Ints:
    """Pack as BAGEL's data loader does.

    A sample that does not fit goes to a buffer, from which later packs draw while they are still short. A pack closes
    when it is nearly full, or when a sample fits neither in it nor in the buffer; that sample is then lost. BAGEL's
    stream never ends. When ours does, what is left in the buffer is packed too.
    """
    longest = _BAGEL_LONGEST * budget // _BAGEL_BUDGET
    # These two round up.
    draw_under, close_at = (-(-limit * budget // _BAGEL_BUDGET) for limit in (_BAGEL_DRAW_UNDER, _BAGEL_CLOSE_AT))
    result = np.full(len(lengths), DROPPED)
    stream, pack_of = _stream(lengths, progress), result.data
    buffer: deque[tuple[int, int]] = deque()
    pack = tokens = 0
    while True:
        # What comes from the buffer always fits, since `draw_under` and `longest` together are under the budget.
        entry = buffer.popleft() if buffer and tokens < draw_under else next(stream, None)
        if entry is not None:
            sample, length = entry
            if length > longest:
                continue
            if tokens + length <= budget:
                pack_of[sample] = pack
                tokens += length
                if tokens < close_at:
                    continue
            elif len(buffer) < _BAGEL_BUFFER:
                buffer.append(entry)
                continue
        elif not buffer:
            return result
        pack += 1
        tokens = 0


def _stream(lengths: Ints, progress: Progress) -> Iterator[tuple[int, int]]:
    """Yield each sample's number and length, and report progress on the way."""
    for start in range(0, len(lengths), _ROWS_AT_ONCE):
        progress(start / len(lengths), "Packing")
        yield from enumerate(lengths[start : start + _ROWS_AT_ONCE].tolist(), start)
