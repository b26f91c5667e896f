"""A mask narrowed by a sliding window or by chunks, as transformers narrows it, or opened within spans."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from seqviz.core.masks.algebra import intersection
from seqviz.core.masks.blocks import Blocks, Reason
from seqviz.core.masks.mask import Mask
from seqviz.core.run_lengths import Ints, expand_runs, ints


def in_window(mask: Mask, window: int, *, ahead: int | None = None, sinks: int = 0, starts: ArrayLike = (0,)) -> Mask:
    """A query keeps the last `window` keys, itself included, and later keys up to `ahead` past it (by default, all).

    It also keeps the first `sinks` keys of its document or row; `starts` are the first tokens of those.
    """
    length = mask.length
    start = np.union1d(0, ints(starts)) if sinks else ints([0])
    stop = np.append(start[1:], length)
    free = np.minimum(start + min(sinks, length), stop)
    diagonal, floor = length if ahead is None else min(ahead, length), 1 - min(window, length)
    kept = Blocks.join(
        Blocks.of(start, stop, 0, start, Reason.SLIDING, diagonal, floor),
        Blocks.of(start, stop, start, free, Reason.SINK),
        Blocks.of(start, stop, free, length, Reason.SLIDING, diagonal, floor),
    )
    return replace(mask, blocks=intersection(kept, mask.blocks))


def in_chunks(mask: Mask, size: int, starts: ArrayLike = (0,)) -> Mask:
    """A query keeps the keys of its own chunk. Chunks are counted anew from each of `starts`.

    For transformers, those are the first real token of each row, and of each packed document that it detects.
    """
    start, size = np.union1d(0, ints(starts)), min(size, max(mask.length, 1))
    stop = np.append(start[1:], mask.length)
    run, place = expand_runs(np.maximum(-((start - stop) // size), 0))
    first = start[run] + place * size
    last = np.minimum(first + size, stop[run])
    return replace(mask, blocks=intersection(Blocks.of(first, last, first, last, Reason.CHUNK), mask.blocks))


def with_whole_spans(mask: Mask, start: Ints, stop: Ints, reason: Reason) -> Mask:
    """Within each of these ascending spans, every token sees every other."""
    length = mask.length
    outside = Blocks.join(
        Blocks.of(np.append(0, stop), np.append(start, length), 0, length, reason),
        Blocks.of(start, stop, 0, start, reason),
        Blocks.of(start, stop, stop, length, reason),
    )
    spans = Blocks.of(start, stop, start, stop, reason)
    return replace(mask, blocks=Blocks.join(intersection(mask.blocks, outside), spans))
