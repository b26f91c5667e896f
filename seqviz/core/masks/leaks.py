"""The pairs of a mask that join two different samples."""

import numpy as np

from seqviz.core.layout import Layout
from seqviz.core.layout.table import NO_SAMPLE
from seqviz.core.masks.algebra import intersection, moved
from seqviz.core.masks.blocks import Blocks, Reason
from seqviz.core.masks.mask import Mask
from seqviz.core.run_lengths import find_run, run_starts


def leaks(mask: Mask, layout: Layout) -> Mask:
    """Padding belongs to no sample, so pairs with padding are not leaks."""
    edges, sample = layout.sample_runs
    blocks = mask.blocks
    run = find_run(edges, np.minimum(blocks.q0, blocks.k0))
    blocks = blocks[np.maximum(blocks.q1, blocks.k1) > edges[run + 1]]
    if not len(blocks):
        return Mask(mask.length, blocks)

    real = sample != NO_SAMPLE
    first = run_starts(real)
    start, stop = edges[first][real[first]], np.append(edges[first[1:]], mask.length)[real[first]]
    blocks = moved(blocks, start, stop - start, start)

    # Padding may interrupt a sample, whose tokens then lie in several runs.
    start, stop, sample = edges[:-1][real], edges[1:][real], sample[real]
    first = run_starts(sample)
    start, stop = start[first], stop[np.append(first[1:], len(sample))[: len(first)] - 1]
    others = Blocks.join(
        Blocks.of(start, stop, 0, start, Reason.GIVEN),
        Blocks.of(start, stop, stop, mask.length, Reason.GIVEN),
    )
    return Mask(mask.length, intersection(blocks, others))
