"""The pairs of a mask that join two different samples."""

import numpy as np

from seqviz.core.layout import Layout
from seqviz.core.masks.algebra import intersection, moved
from seqviz.core.masks.blocks import Blocks, Reason
from seqviz.core.masks.mask import Mask
from seqviz.core.run_lengths import find_run


def leaks(mask: Mask, layout: Layout) -> Mask:
    """Padding belongs to no sample, so pairs with padding are not leaks."""
    edges = layout.sample_runs[0]
    blocks = mask.blocks
    run = find_run(edges, np.minimum(blocks.q0, blocks.k0))
    blocks = blocks[np.maximum(blocks.q1, blocks.k1) > edges[run + 1]]
    if not len(blocks):
        return Mask(mask.length, blocks)

    start, stop = layout.real_runs
    blocks = moved(blocks, start, stop - start, start)

    start, stop = layout.samples.without_padding(*layout.real_runs)
    others = Blocks.join(
        Blocks.of(start, stop, 0, start, Reason.GIVEN),
        Blocks.of(start, stop, stop, mask.length, Reason.GIVEN),
    )
    return Mask(mask.length, intersection(blocks, others))
