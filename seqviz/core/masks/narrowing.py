"""Changing a mask as transformers does: narrowing it to a sliding window or to chunks, or opening spans in it."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from seqviz.core.masks.algebra import intersection
from seqviz.core.masks.blocks import Blocks, Reason
from seqviz.core.masks.mask import Mask
from seqviz.core.run_lengths import Ints, expand_runs, ints


def in_window(mask: Mask, window: int, *, ahead: int | None = None, sinks: int = 0, starts: ArrayLike = (0,)) -> Mask:
    """Narrow a mask to a sliding window.

    Args:
        mask: The mask to narrow.
        window: A query keeps this many keys, counting back from itself and including itself.
        ahead: It keeps later keys up to this far past itself. By default, it keeps all of them.
        sinks: It also keeps this many keys at the start of its sample or row.
        starts: The first token of each sample or row. Only `sinks` needs them.
    """
    length = mask.length
    start = np.union1d(0, ints(starts)) if sinks else ints([0])
    stop = np.append(start[1:], length)
    after_sinks = np.minimum(start + min(sinks, length), stop)
    diagonal = length if ahead is None else min(ahead, length)
    floor = 1 - min(window, length)
    kept = Blocks.join(
        Blocks.of(start, stop, 0, start, Reason.SLIDING, diagonal, floor),
        Blocks.of(start, stop, start, after_sinks, Reason.SINK),
        Blocks.of(start, stop, after_sinks, length, Reason.SLIDING, diagonal, floor),
    )
    return replace(mask, blocks=intersection(kept, mask.blocks))


def in_chunks(mask: Mask, size: int, starts: ArrayLike = (0,)) -> Mask:
    """Narrow a mask so that a query keeps only the keys of its chunk. Chunks are counted anew from each of `starts`.

    For transformers, those are the first real token of each row, and of each packed sample that it detects.
    """
    start, size = np.union1d(0, ints(starts)), min(size, max(mask.length, 1))
    stop = np.append(start[1:], mask.length)
    run, place = expand_runs(np.maximum(-((start - stop) // size), 0))
    first = start[run] + place * size
    last = np.minimum(first + size, stop[run])
    return replace(mask, blocks=intersection(Blocks.of(first, last, first, last, Reason.CHUNK), mask.blocks))


def with_whole_spans(mask: Mask, start: Ints, stop: Ints, reason: Reason) -> Mask:
    """Widen a mask so that, within each of these ascending spans, every token sees every other."""
    length = mask.length
    outside = Blocks.join(
        Blocks.of(np.append(0, stop), np.append(start, length), 0, length, reason),
        Blocks.of(start, stop, 0, start, reason),
        Blocks.of(start, stop, stop, length, reason),
    )
    spans = Blocks.of(start, stop, start, stop, reason)
    return replace(mask, blocks=Blocks.join(intersection(mask.blocks, outside), spans))
