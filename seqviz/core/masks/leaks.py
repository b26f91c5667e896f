"""The pairs of a mask that join two different samples."""

import numpy as np

from seqviz.core.layout import Layout
from seqviz.core.masks.algebra import intersection, move_tokens
from seqviz.core.masks.blocks import Blocks, Reason
from seqviz.core.masks.mask import Mask
from seqviz.core.run_lengths import find_run


def leaks(mask: Mask, layout: Layout) -> Mask:
    """Return the part of the mask in which a query and its key belong to different samples.

    Padding belongs to no sample, so a pair with a padding token is not a leak.
    """
    # Most blocks lie inside one sample, and are ruled out at once.
    edges = layout.sample_runs[0]
    blocks = mask.blocks
    run = find_run(edges, np.minimum(blocks.q0, blocks.k0))
    blocks = blocks[np.maximum(blocks.q1, blocks.k1) > edges[run + 1]]
    if not len(blocks):
        return Mask(mask.length, blocks)

    # Moving the real tokens to where they already are drops the padding.
    start, stop = layout.real_runs
    blocks = move_tokens(blocks, start, stop - start, start)

    start, stop = layout.samples.without_padding(*layout.real_runs)
    across_samples = Blocks.join(
        Blocks.of(start, stop, 0, start, Reason.GIVEN),
        Blocks.of(start, stop, stop, mask.length, Reason.GIVEN),
    )
    return Mask(mask.length, intersection(blocks, across_samples))
