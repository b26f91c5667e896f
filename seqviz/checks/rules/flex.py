"""FlexAttention's BlockMask."""

from collections.abc import Iterator

import numpy as np

from seqviz.checks.case import Case, LackingError
from seqviz.checks.rule import Hit, Spot, rule
from seqviz.core.layout.naming import pluralize
from seqviz.core.masks.staleness import MOST_PAIRS, TileFault
from seqviz.core.run_lengths import Ints, runs_to_flags

_BUILD_AGAIN = (
    "Build the BlockMask again whenever a tensor that its mask_mod reads changes. If the function depends on the batch "
    "row or the head, pass B or H to create_block_mask."
)
_WORDS = {
    TileFault.SKIPPED: "leaves out {tiles} in which its own mask_mod allows pairs. The compiled kernel skips them",
    TileFault.UNMASKED: "lists {tiles} as full in which its own mask_mod blocks pairs. The kernel masks nothing there",
    TileFault.BACKWARD: (
        "lists {tiles} otherwise for the backward pass than for the forward pass. The gradients are wrong"
    ),
}


@rule("block-mask-stale", topic="mask")
def block_mask_stale(case: Case) -> Iterator[Hit]:
    found = [stale for mask in case.full_masks if mask.given and (stale := mask.given.stale)]
    case.only_with("a BlockMask", found)
    faults = np.concatenate([each.faults for each in found])
    for fault in TileFault:
        yield _hit(case, fault, faults[(faults[:, 1] == fault) & (faults[:, 0] < len(case.view.row_edges) - 1)])
    if not len(faults) and not all(each.exhaustive for each in found):
        raise LackingError(f"a BlockMask of at most {MOST_PAIRS:,} pairs (a sample from each tile shows no fault)")


def _hit(case: Case, fault: TileFault, faults: Ints) -> Hit:
    edges = case.view.row_edges
    row, _, q0, q1, tiles, key = faults.T
    start, stop = (np.clip(edges[row] + each, edges[row], edges[row + 1]) for each in (q0, q1))

    def message(at: Spot) -> str:
        own = np.flatnonzero(row == at.row)
        first = own[q0[own].argmin()]
        what = _WORDS[fault].format(tiles=pluralize(int(tiles[own].sum()), "tile"))
        return f"The BlockMask {what}. The first is at query {q0[first]:,} and key {key[first]:,}."

    return Hit(runs_to_flags(start, stop, case.view.length), message, _BUILD_AGAIN)
