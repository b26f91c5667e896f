"""Strategies that read the dataset once, from front to back, as a data loader does."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from seqviz.core.errors import SeqvizError
from seqviz.core.progress import Progress
from seqviz.core.run_lengths import Ints, offsets

DROPPED = -1

# BAGEL's limits, at its own budget.
_BAGEL_BUDGET, _BAGEL_LONGEST, _BAGEL_DRAW_UNDER, _BAGEL_CLOSE_AT = 36_864, 16_384, 16_384, 32_768
_BAGEL_BUFFER = 50
_ROWS_AT_ONCE = 65_536


def padded(lengths: Ints, budget: int, batch_size: int | None) -> Ints:
    """By default, a batch has as many rows as the longest sample leaves room for."""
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
    edges = offsets(lengths)
    # Where the next pack would start, for a pack that starts at each sample.
    following = (np.searchsorted(edges, edges[:-1] + budget, side="right") - 1).data
    opens = np.zeros(len(lengths), dtype=bool)
    sample, marks = 0, opens.data
    while sample < len(lengths):
        marks[sample], sample = True, following[sample]
    return np.cumsum(opens) - 1


def cosmos(lengths: Ints, budget: int, lookahead: int, max_samples: int | None, progress: Progress) -> Ints:
    result = np.full(len(lengths), DROPPED)
    stream, packs = _stream(lengths, progress), result.data
    waiting: deque[tuple[int, int]] = deque()
    aside: list[tuple[int, int]] = []
    pack = used = count = 0
    while (entry := waiting.popleft() if waiting else next(stream, None)) or aside:
        if entry and used + entry[1] < budget:
            packs[entry[0]], used, count = pack, used + entry[1], count + 1
        elif entry and count:
            aside.append(entry)
        if not entry or len(aside) == lookahead or count == max_samples:
            waiting.extendleft(reversed(aside))
            pack, used, count, aside = pack + 1, 0, 0, []
    return result


def bagel(lengths: Ints, budget: int, progress: Progress) -> Ints:
    """BAGEL's stream never ends. When ours does, what is left in the buffer is packed too."""
    longest = _BAGEL_LONGEST * budget // _BAGEL_BUDGET
    draw_under, close_at = (-(-limit * budget // _BAGEL_BUDGET) for limit in (_BAGEL_DRAW_UNDER, _BAGEL_CLOSE_AT))
    result = np.full(len(lengths), DROPPED)
    stream, packs = _stream(lengths, progress), result.data
    buffer: deque[tuple[int, int]] = deque()
    pack = used = 0
    while (entry := buffer.popleft() if buffer and used < draw_under else next(stream, None)) or buffer:
        if entry is None:
            closes = True
        elif entry[1] > longest:
            continue
        elif used + entry[1] <= budget:
            packs[entry[0]], used = pack, used + entry[1]
            closes = used >= close_at
        # What comes from the buffer always fits, since `draw_under` and `longest` together are under the budget.
        elif not (closes := len(buffer) == _BAGEL_BUFFER):
            buffer.append(entry)
        if closes:
            pack, used = pack + 1, 0
    return result


def _stream(lengths: Ints, progress: Progress) -> Iterator[tuple[int, int]]:
    """Each sample's number and length."""
    for start in range(0, len(lengths), _ROWS_AT_ONCE):
        progress(start / len(lengths), "Packing")
        yield from enumerate(lengths[start : start + _ROWS_AT_ONCE].tolist(), start)
