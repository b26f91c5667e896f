"""What attention does with a batch of rows that brings no 4D mask."""

import numpy as np

from seqviz.inputs.dumps.columns import Columns, KernelSegments
from seqviz.inputs.dumps.keys import Inputs
from seqviz.runs import marked


def kernel_segments(inputs: Inputs, columns: Columns) -> KernelSegments:
    """Follows transformers' `create_causal_mask` and its flash attention, or Megatron's THD kernels."""
    facts, positions, mask = inputs.facts, columns.positions, columns.key_mask
    rows, by_offsets = marked(columns.row_edges[:-1], columns.length), None
    if (given := columns.offsets) and given.sound:
        by_offsets = KernelSegments(given.boundaries, "offsets", unreached=given.unreached)
    if inputs.traits.thd:
        return by_offsets or KernelSegments(
            columns.boundaries, needs=() if given else ("cu_seqlens or attention_mask",)
        )
    if mask and mask.numbers is not None:
        return KernelSegments(columns.boundaries_by_role["attention_mask"], "numbers")

    kernel = facts.attn_implementation
    flash = "flash" in kernel or kernel in ("fa2", "fa3")
    # Flash attention drops a mask that hides nothing, and offsets that skip the padding have taken its place.
    if mask and not (flash and mask.kept.all()) and not (given and given.unpadded is not None):
        return KernelSegments(rows, "key mask")
    needs: tuple[str, ...] = ()
    if not flash and facts.use_cache is not False:
        needs = tuple(name for name in ("attn_implementation", "use_cache") if facts.lacks(name))
    if by_offsets and (flash or not kernel):
        return KernelSegments(by_offsets.boundaries, "offsets", needs, by_offsets.unreached)
    if kernel and not flash and facts.use_cache:
        return KernelSegments(rows, "cache")
    if positions and positions.text is None:
        return KernelSegments(rows, "no text row")
    if not kernel:
        return KernelSegments(columns.boundaries, needs=needs)
    if not positions or positions.text is None:
        return KernelSegments(rows, "positions")
    return KernelSegments(rows | (columns.boundaries & (np.diff(positions.text, prepend=0) != 1)), "positions", needs)
