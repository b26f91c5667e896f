"""What attention does with a batch of rows that brings no full mask."""

import numpy as np

from seqviz.inputs.dumps.boundaries import marked
from seqviz.inputs.dumps.keys import Reading
from seqviz.inputs.dumps.tape import Reach, Tape


def reach_of(reading: Reading, tape: Tape) -> Reach:
    """Follows transformers' `create_causal_mask` and its flash attention, or Megatron's THD kernels."""
    facts, positions, mask = reading.facts, tape.positions, tape.key_mask
    rows, by_offsets = marked(tape.row_edges[:-1], tape.length), None
    if (given := tape.offsets) and given.sound:
        by_offsets = Reach(given.opens, "offsets", unreached=given.unreached)
    if reading.convention == "megatron":
        return by_offsets or Reach(tape.opens, needs=() if given else ("cu_seqlens or attention_mask",))
    if mask and mask.numbers is not None:
        return Reach(tape.marks["attention_mask"], "numbers")

    kernel = facts.attn_implementation
    flash = "flash" in kernel or kernel in ("fa2", "fa3")
    # Flash attention drops a mask that hides nothing, and offsets that skip the padding have taken its place.
    if mask and not (flash and mask.kept.all()) and not (given and given.unpadded is not None):
        return Reach(rows, "key mask")
    needs: tuple[str, ...] = ()
    if not flash and facts.use_cache is not False:
        needs = tuple(name for name in ("attn_implementation", "use_cache") if facts.lacks(name))
    if by_offsets and (flash or not kernel):
        return Reach(by_offsets.opens, "offsets", needs, by_offsets.unreached)
    if kernel and not flash and facts.use_cache:
        return Reach(rows, "cache")
    if positions and positions.text is None:
        return Reach(rows, "no text row")
    if not kernel:
        return Reach(tape.opens, needs=needs)
    if not positions or positions.text is None:
        return Reach(rows, "positions")
    return Reach(rows | (tape.opens & (np.diff(positions.text, prepend=0) != 1)), "positions", needs)
